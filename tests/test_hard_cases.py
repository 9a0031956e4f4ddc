"""Data on which estimators are known to go wrong, silently or not.

The hard cases of users' losses are in `test_hard_losses.py`, those of `partial_fit` in
`estimators/test_state.py`, those of the process in `test_runtime.py`, and those of the ranking
losses in `losses/test_ranking.py` and `test_embedding.py`.
"""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from sklearn_losses import LinearLossClassifier, MLPLossClassifier
from tests.reference import excess
from tests.setups import (
    CLASSIFIERS,
    LINEAR,
    REGRESSORS,
    SETUPS,
    SUPERVISED,
    assert_same,
    contents,
    each,
    quality,
)

NEAR = {"lbfgs": 1e-4, "sdca": 1e-4, "cd": 1e-4, "sgd": 2e-2}  # to the optimum, at the default tol
# Dual ascent cannot rescale columns. On unscaled data it is slow, and says so.
ANY_UNITS = [setup for setup in SETUPS if setup.solver != "sdca"]
may_stop_short = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def with_wide_indices(X):
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def unsorted(X):
    entries = X.tocoo()
    order = np.lexsort((-entries.col, entries.row))
    return sp.csr_array((X.data[order], X.indices[order], X.indptr), X.shape)


def duplicated(X):
    return sp.csr_array((np.repeat(X.data, 2) // 2, np.repeat(X.indices, 2), 2 * X.indptr), X.shape)


def with_stored_zeros(X):
    full = sp.csr_array(np.ones(X.shape))
    full.data = X.toarray().ravel()
    return full


def read_only(X):
    for array in X.data, X.indices, X.indptr:
        array.flags.writeable = False
    return X


SPARSE_FORMS = [
    with_wide_indices,
    unsorted,
    duplicated,
    with_stored_zeros,
    lambda X: read_only(unsorted(X)),
    lambda X: duplicated(X.astype(np.int32)),
    lambda X: duplicated(X).tocsc(),
    lambda X: duplicated(X).tocoo(),
    sp.csr_matrix,
]


@each(SETUPS)
def test_every_sparse_form_gives_the_canonical_model_and_is_left_untouched(setup):
    X, y = setup.data(60)
    X = 2 * np.rint(X)
    X[[0, 7, -1]] = 0
    expected = setup.brief().fit(sp.csr_array(X), y)
    for form in SPARSE_FORMS:
        before = contents(matrix := form(sp.csr_array(X)))
        model = setup.brief().fit(matrix, y)
        assert_allclose(model.raw_predict(matrix), expected.raw_predict(X), atol=1e-7)
        assert contents(matrix) == before


@pytest.mark.parametrize("form", [unsorted, duplicated])
def test_a_large_sparse_matrix_is_read_rightly_and_left_untouched(form):
    X = 2.0 * np.random.default_rng(0).integers(1, 5, (11_000, 50))
    y, before = X[:, 0] > X[:, 1], contents(matrix := form(sp.csr_array(X)))
    model = LinearLossClassifier(tol=0, max_iter=3, solver="sgd", random_state=0)
    expected = model.fit(sp.csr_array(X), y).coef_
    assert_allclose(model.fit(matrix, y).coef_, expected, atol=1e-7)
    assert contents(matrix) == before


@each([setup for setup in LINEAR if setup.regressor])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_diabetes_has_the_ridge_solution_dense_or_sparse(setup, form):
    X, y = load_diabetes(return_X_y=True)
    model = setup.make().fit(form(X := scale(X)), y)
    assert excess(model, "squared_error", X, y) < NEAR[setup.solver]
    assert model.intercept_ == pytest.approx(y.mean(), rel=0.01)


@each([setup for setup in LINEAR if not setup.regressor])
@pytest.mark.parametrize("loss", ["squared_hinge", "exponential"])
def test_steep_losses_end_near_the_optimum_on_iris(setup, loss):
    X, y = load_iris(return_X_y=True)
    assert excess(setup.make(loss=loss).fit(X := scale(X), y), loss, X, y) < NEAR[setup.solver]


@each([setup for setup in ANY_UNITS if setup.regressor])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_regression_on_large_features(setup, form):
    X, y = setup.data()
    X = 100 * X + 500
    model = setup.make().fit(form(X), y)
    assert model.score(X, y) > 0.9
    if setup.linear:
        assert excess(model, "squared_error", X, y) < NEAR[setup.solver]


@each([setup for setup in CLASSIFIERS if setup.solver in ("sgd", "adam")])
@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_stochastic_solvers_match_lbfgs_on_unscaled_wine(setup, loss):
    X, y = load_wine(return_X_y=True)
    expected = LinearLossClassifier(loss, solver="lbfgs").fit(X, y).score(X, y)
    assert setup.make(loss=loss).fit(X, y).score(X, y) >= expected - 0.02


@each(SETUPS)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_offsets_and_timestamps_do_not_change_predictions(setup, form):
    X, y = setup.data()
    expected = setup.make().fit(X, y)
    for offset in [100, 100, 0, 0, 0], [1.7e9, 0, 0, 0, 0]:
        model = setup.make().fit(form(X + offset), y)
        assert quality(model, X + offset, y) == pytest.approx(quality(expected, X, y), abs=0.03)
        if setup.linear:
            scores = expected.raw_predict(X)
            assert_allclose(model.raw_predict(X + offset), scores, atol=0.05 * scores.std())


@each(ANY_UNITS)
def test_a_year_of_timestamps_beside_ordinary_columns(setup):
    X, y = setup.data()
    X[:, 0] = 1.7e9 + 1e7 * X[:, 0]
    assert quality(setup.make().fit(X, y), X, y) > 0.85


@each(SETUPS)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_constant_zero_and_duplicated_columns(setup, form):
    X, y = setup.data()
    X = np.column_stack([X, np.full(200, 0.1), np.zeros(200), X[:, :2]])
    assert quality(setup.make().fit(form(X), y), X, y) > 0.85


@each(SETUPS)
def test_more_columns_than_rows(setup):
    X, y = setup.data(20, 60)
    assert quality(setup.make().fit(X, y), X, y) > 0.9


@each(SUPERVISED)
@pytest.mark.parametrize("X", [np.full((40, 2), 0.3), sp.csr_array((40, 2))], ids=["dense", "csr"])
def test_no_informative_column_gives_the_constant_model(setup, X):
    model = setup.make().fit(X, np.arange(40) % 4 > 0)
    predictions = model.predict(X) if setup.regressor else model.predict_proba(X)[:, 1]
    assert_allclose(predictions, 0.75, atol=0.03)


def assert_sound_probabilities(model, X):
    probabilities = model.predict_proba(X)
    assert ((probabilities > 0) & (probabilities < 1)).all()
    assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-6)
    assert_allclose(model.predict_log_proba(X), np.log(probabilities))
    # The likeliest class is always the one of `predict`, or else always the calibration's.
    log_odds = model.score_multiplier_ * model.raw_predict(X) + model.score_offset_
    calibrated = log_odds[:, 0] > 0 if log_odds.shape[1] == 1 else log_odds.argmax(axis=1)
    likeliest = probabilities.argmax(axis=1)
    assert (model.classes_[likeliest] == model.predict(X)).all() or (likeliest == calibrated).all()


@pytest.mark.parametrize("loss", ["logistic", "hinge", "modified_huber", "multiclass_hinge"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_probabilities_of_extreme_and_nearly_equal_scores(loss, dtype):
    model = LinearLossClassifier(loss).fit(np.eye(3, dtype=dtype), [0, 1, 2])
    model.coef_, model.intercept_ = np.eye(3, dtype=dtype), np.zeros(3, dtype)
    scores = np.array([[-3000, -1000, -2000], [-1e30, 0, 1e30], [0, 1e-20, 0], [5, 5, 5]], dtype)
    assert model.predict(scores).tolist() == [1, 2, 1, 0]
    assert_sound_probabilities(model, scores)


@each(CLASSIFIERS)
@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_of_far_rows(setup, classes):
    X, y = setup.data(classes=classes)
    for loss in "logistic", "hinge", "cross_entropy":
        assert_sound_probabilities(setup.brief(loss=loss).fit(X, y), 1e4 * X)


@may_stop_short
@each([setup for setup in ANY_UNITS if setup.solver != "cd"])  # which refuses alpha=0
def test_no_penalty_on_separable_data(setup):
    X, _ = setup.data(60)
    X[:, 0] += 2 * np.sign(X[:, 0])
    y = X[:, 0] if setup.regressor else X[:, 0] > 0
    others = ["absolute_error"] if setup.regressor else ["hinge", "exponential"]
    for loss in [setup.make().loss, *(others if setup.linear else [])]:
        assert quality(setup.make(loss=loss, alpha=0).fit(X, y), X, y) > 0.98


@may_stop_short
@each(SETUPS)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_extreme_magnitudes_give_a_finite_model_or_a_value_error(setup, form):
    X, y = setup.data(20)
    speck = np.zeros((20, 5))
    speck[3, 2] = 1e-200
    for extreme in speck, 1e100 * X, 1e300 * X, 1e-160 * X:
        try:
            model = setup.make(max_iter=50).fit(form(extreme), y)
        except ValueError as error:
            assert "too large" in str(error) or "extreme values" in str(error)
        else:
            assert np.isfinite(model.raw_predict(extreme)).all()


@each(SUPERVISED)
@pytest.mark.parametrize("far", [1, 1e6])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_rows_that_weigh_zero_are_as_good_as_dropped(setup, far, early_stopping):
    X, y = setup.data()
    kept = np.arange(200) % 2 == 0
    X[~kept] *= far
    y[~kept] = 10**6  # a class of their own, or wild targets
    for loss in ["squared_error", "huber"] if setup.regressor else ["hinge", "exponential"]:
        weighted, dropped = (setup.brief(loss=loss, early_stopping=early_stopping) for _ in "ab")
        assert_same(weighted.fit(X, y, 1.0 * kept), dropped.fit(X[kept], y[kept]), X[kept])


@each([setup for setup in ANY_UNITS if not setup.regressor])
def test_early_stopping_on_wine_with_any_labels(setup):
    X, X_test, y, y_test = train_test_split(*load_wine(return_X_y=True), random_state=0)
    model = setup.make(early_stopping=True).fit(X, y)
    assert quality(model, X_test, y_test) > 0.93
    named = setup.make(early_stopping=True).fit(X, np.array(["a", "b", "c"])[y])
    assert_same(named, model, X_test)


@each(SETUPS)
def test_early_stopping_takes_effect(setup):
    X, y = setup.data()
    misleading = np.random.default_rng(0).permutation(y)
    model = setup.make(early_stopping=True, n_iter_no_change=2, tol=0, max_iter=200)
    model.fit(X, y, X_val=X, y_val=misleading)
    assert model.n_iter_ == model.best_iteration_ + 2 < 200
    assert model.best_iteration_ == np.argmin(model.validation_loss_curve_) + 1
    if not setup.embedder:
        best = min(model.validation_loss_curve_)
        assert model.loss_samples(X, misleading).mean() == pytest.approx(best)


@each(REGRESSORS)
@pytest.mark.parametrize("loss", ["huber", "squared_error", "absolute_error", "quantile"])
def test_a_constant_target_is_predicted(setup, loss):
    for n, constant in (3, 4.2), (1, -1e6):
        X = setup.data(n)[0]
        model = setup.make(loss=loss).fit(X, np.full(n, constant))
        assert_allclose(model.predict(X), constant, rtol=0, atol=1e-3)


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_a_network_that_a_rate_ruins_says_so(solver):
    model = MLPLossClassifier(solver=solver, learning_rate_init=1e6, random_state=0)
    with pytest.warns(ConvergenceWarning, match="Lower learning_rate_init"):
        model.fit(*load_wine(return_X_y=True))
