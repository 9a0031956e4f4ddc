"""Standard errors of an ordinal model, against formulas on its rows written out."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.special import expit

from sklearn_losses import LinearLossClassifier, coef_covariance, coef_table
from sklearn_losses.losses import Ordinal

from ..ordered import in_words, ratings

X, RANKS, _ = ratings(150)
X = X * [1, 10, 0.1, 1] + 5
Y = in_words(RANKS)


def fitted(X=X, y=Y, weights=None, loss="logistic"):
    return LinearLossClassifier(Ordinal(loss), alpha=0).fit(X, y, weights)


def gradients_and_hessians(model):
    """Each row's, in the weights and the thresholds."""
    rows = np.concatenate([X[:, None].repeat(3, 1), -np.eye(3)[None].repeat(len(X), 0)], axis=2)
    chances = expit(rows @ np.append(model.coef_, model.thresholds_))
    gradients = np.einsum("ij,ijp->ip", chances - (RANKS[:, None] > np.arange(3)), rows)
    return gradients, np.einsum("ij,ijp,ijq->ipq", chances * (1 - chances), rows, rows)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_errors_are_those_of_a_newton_step_without_each_row(form):
    gradients, hessians = gradients_and_hessians(model := fitted(form(X)))
    steps = np.linalg.solve(hessians.sum(axis=0) - hessians, gradients[..., None])[..., 0]
    assert_allclose(coef_covariance(model, form(X), Y), steps.T @ steps, rtol=1e-5)
    table = coef_table(model, form(X), Y)
    assert table.index[3:].tolist() == ["x3", "poor | fair", "fair | good", "good | great"]
    assert_allclose(table["coef"], np.append(model.coef_, model.thresholds_))


def test_groups():
    gradients, hessians = gradients_and_hessians(model := fitted())
    steps = gradients.reshape(30, 5, -1).sum(axis=1) @ np.linalg.inv(hessians.sum(axis=0))
    found = coef_covariance(model, X, Y, groups=np.arange(150) // 5)
    assert_allclose(found, 30 / 29 * 149 / 143 * steps.T @ steps, rtol=1e-5)


def test_a_frequency_weight_is_so_many_copies():
    counts = np.random.default_rng(0).integers(0, 3, len(X))
    rows, ranks = X.repeat(counts, axis=0), RANKS.repeat(counts)
    weighted = coef_table(fitted(X, RANKS, counts), X, RANKS, counts, frequency_weights=True)
    copied = coef_table(fitted(rows, ranks), rows, ranks)
    assert_allclose(weighted["std_error"], copied["std_error"], rtol=1e-5)


def test_the_errors_of_a_hinge_match_the_spread_over_new_samples():
    tables = []
    for seed in range(30):
        X, y, _ = ratings(400, seed=seed)
        tables.append(coef_table(fitted(X, y, loss="hinge"), X, y)[["coef", "std_error"]])
    coef, errors = np.transpose(tables, (2, 0, 1))
    assert np.mean(errors.mean(axis=0) / coef.std(axis=0, ddof=1)) == pytest.approx(1, abs=0.2)


def test_it_is_no_likelihood():
    with pytest.raises(ValueError, match="robust=True"):
        coef_table(fitted(), X, Y, robust=False)


def test_an_offset_column_keeps_its_place():
    model = LinearLossClassifier("ordinal", alpha=0, offset_column=0).fit(X, Y)
    apart = LinearLossClassifier("ordinal", alpha=0).fit(X[:, 1:], Y, offset=X[:, 0])
    assert_allclose(model.predict_proba(X), apart.predict_proba(X[:, 1:], offset=X[:, 0]))
    errors = coef_table(apart, X[:, 1:], Y, offset=X[:, 0])["std_error"]
    assert_allclose(coef_table(model, X, Y)["std_error"], [np.nan, *errors])
