"""What must not matter to a fit, over random problems, losses and forms of input."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.reference import MARGIN, RESIDUAL, Problem
from tests.setups import LINEAR, SETUPS, SUPERVISED, Setup, assert_same, contents, each, quality

TOLERANCE = {"lbfgs": 1e-4, "sdca": 1e-4, "cd": 1e-4, "sgd": 2e-2}
FORMS = [np.array, np.asfortranarray, sp.csr_array, sp.csc_matrix, pd.DataFrame]
seeded = settings(
    max_examples=5, derandomize=True, deadline=None, database=None, phases=[Phase.generate]
)


@dataclass
class Case:
    setup: Setup
    loss: str
    classes: int
    seed: int

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        X, self.y = self.setup.data(120, 4, self.classes, self.seed)
        X[:, 2:] *= self.rng.random((120, 2)) < 0.5
        self.X = X * self.rng.uniform(0.5, 2, 4)

    def fit(self, X, y, *weights):
        return self.setup.make(loss=self.loss).fit(X, y, *weights)

    def brief(self, X, y, *weights):
        return self.setup.brief(loss=self.loss).fit(X, y, *weights)

    def merit(self, X, y):
        """What a fit at the defaults reaches: a linear model's objective, or else a score."""
        model = self.fit(X, y)
        if self.setup.linear:
            return Problem(model, self.loss, X, y).objective(model.coef_, model.intercept_)
        return quality(model, X, y)

    def assert_as_good(self, X, y):
        tolerance = {"rel": TOLERANCE[self.setup.solver]} if self.setup.linear else {"abs": 0.05}
        assert self.merit(X, y) == pytest.approx(self.merit(self.X, self.y), **tolerance)


def draw(data, setup):
    names = [*MARGIN, "huber", "cross_entropy", *["multiclass_hinge"] * (setup.solver != "sdca")]
    if setup.embedder:
        names = ["triplet", "contrastive", "circle", "proxy_circle"]
    elif setup.regressor:
        names = list(RESIDUAL)
    parts = st.sampled_from(names), st.integers(2, 3), st.integers(0, 10**6)
    return Case(setup, *map(data.draw, parts))


def draw_form(data):
    return data.draw(st.sampled_from(FORMS))


@each(SETUPS)
@seeded
@given(data=st.data())
def test_a_seed_gives_one_model_and_inputs_are_not_modified(setup, data):
    case = draw(data, setup)
    inputs = [draw_form(data)(case.X), case.y, *[case.rng.random(120)] * (not setup.embedder)]
    before = list(map(contents, inputs))
    assert_same(case.brief(*inputs), case.brief(*inputs), inputs[0], tolerance=0)
    assert list(map(contents, inputs)) == before


@each(SETUPS)
@seeded
@given(data=st.data())
def test_row_order_does_not_matter(setup, data):
    case, form = draw(data, setup), draw_form(data)
    order = case.rng.permutation(120)
    fit = case.fit if setup.linear else case.brief
    assert_same(fit(form(case.X[order]), case.y[order]), fit(form(case.X), case.y), case.X)


@each(SUPERVISED)
@seeded
@given(data=st.data())
def test_a_weight_of_k_is_k_copies(setup, data):
    assert_weights_are_copies(draw(data, setup), draw_form(data))


@each(LINEAR)
def test_a_weight_of_k_is_k_copies_where_a_kink_magnifies_rounding(setup):
    for seed in range(10):
        case = Case(setup, "absolute_error" if setup.regressor else "hinge", 3, seed)
        assert_weights_are_copies(case, np.array)


def assert_weights_are_copies(case, form):
    weights = case.rng.integers(0, 4, 120)
    copies = case.rng.permutation(np.repeat(np.arange(120), weights))
    weighted = case.fit(form(case.X), case.y, weights)
    assert_same(weighted, case.fit(form(case.X[copies]), case.y[copies]), case.X)


@each(SETUPS)
@settings(seeded, max_examples=3)
@given(data=st.data())
def test_dense_equals_sparse(setup, data):
    case = draw(data, setup)
    case.assert_as_good(sp.csr_array(case.X), case.y)


@each(SETUPS)
@settings(seeded, max_examples=3)
@given(data=st.data())
def test_shifting_features_changes_only_the_intercept(setup, data):
    case = draw(data, setup)
    case.assert_as_good(case.X + case.rng.normal(size=4) * [1, 10, 1e3, 1e6], case.y)


@each([setup for setup in SETUPS if not setup.regressor])
@settings(seeded, max_examples=3)
@given(data=st.data())
def test_renaming_labels_only_renames_predictions(setup, data):
    case, names = draw(data, setup), np.array(["a", "b", "c"])
    case.assert_as_good(case.X, names[::-1][case.y])
    named, numbered = case.brief(case.X, names[case.y]), case.brief(case.X, case.y)
    assert_same(named, numbered, case.X, tolerance=0)
    if not setup.embedder:
        assert_array_equal(named.predict(case.X), names[numbered.predict(case.X)])


@pytest.mark.filterwarnings("ignore:The optimum of loss")
@each(LINEAR)
@seeded
@given(data=st.data())
def test_the_objective_is_never_above_the_constant_models(setup, data):
    case = draw(data, setup)
    y = case.rng.permutation(case.y)  # with nothing to learn, there is least room for error
    problem = Problem(model := case.fit(case.X, y), case.loss, case.X, y)
    constant = problem.optimum(constant=True) * (1 + TOLERANCE[setup.solver])
    assert problem.objective(model.coef_, model.intercept_) <= constant < np.inf


@each([setup for setup in SUPERVISED if not setup.linear])
@seeded
@given(data=st.data())
def test_a_network_is_never_worse_than_the_constant_model(setup, data):
    case = draw(data, setup)
    model = case.fit(case.X, case.y)
    counts = np.bincount(case.y) if not setup.regressor else None
    assert model.score(case.X, case.y) > (0 if setup.regressor else counts.max() / counts.sum())
