"""The start of a softmax, against scikit-learn's linear discriminant analysis."""

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from sklearn_losses._linear.discriminant import move_to_discriminant, suits_discriminant
from sklearn_losses._linear.objective import Objective

from .problems import Case, data_for


def start_of(case):
    objective = Objective(case.problem, np.zeros(case.problem.shape))
    move_to_discriminant(objective)
    return objective.x


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("intercept", [True, False])
def test_it_has_the_discriminant_s_directions_and_a_lower_objective(seed, intercept):
    X, y = data_for("cross_entropy", n=200, seed=seed)
    weights = np.random.default_rng(seed).integers(1, 4, len(y))
    expected = LinearDiscriminantAnalysis().fit(X.repeat(weights, 0), y.repeat(weights)).coef_
    expected -= expected.mean(axis=0)
    given = X if intercept else np.column_stack([X, np.ones(len(X))])
    case = Case.of("cross_entropy", given, y, 1.0 * weights, alpha=1e-12, fit_intercept=intercept)
    found = case.layer(start := start_of(case))[0][:, : X.shape[1]]
    assert found / np.linalg.norm(found) == pytest.approx(expected / np.linalg.norm(expected))
    assert case.optimum < case.objective(start) < 1.3 * case.optimum < np.log(3) * 1.1


@pytest.mark.parametrize(
    ("loss", "parameters"), [("multiclass_hinge", {}), ("cross_entropy", {"l1_ratio": 1})]
)
def test_it_is_only_for_a_softmax_whose_weights_need_no_zeros(loss, parameters):
    assert not suits_discriminant(Case.of(loss, *data_for(loss), **parameters).problem)
