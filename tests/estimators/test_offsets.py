"""An offset is added to the scores wherever a model is fitted, asked or scored."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import config_context
from sklearn.metrics import mean_poisson_deviance, r2_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_losses as sl
from sklearn_losses import LinearLossClassifier, LinearLossRegressor, LossSearchCV

from ..reference import LOG_LINK, MORE_RESIDUAL, excess, percentage_error

RNG = np.random.default_rng(0)
X, OFFSET = RNG.normal(size=(300, 3)), RNG.normal(2, 1, 300)
COUNTS = RNG.poisson(np.exp(0.5 * X[:, 0] + OFFSET - 1))
LABELS = X[:, 0] + OFFSET - 2 + RNG.logistic(size=300) > 0
OFFSETS = RNG.normal(size=(300, 3))
CLASSES = (X + OFFSETS + RNG.gumbel(size=(300, 3))).argmax(axis=1)


@pytest.mark.parametrize("loss", [*LOG_LINK, *MORE_RESIDUAL, "huber", percentage_error])
def test_a_regressor_reaches_the_optimum(loss):
    y, weights = COUNTS + 0.5, np.arange(300) % 3
    model = LinearLossRegressor(loss).fit(X, y, weights, offset=OFFSET)
    assert excess(model, loss, X, y, weights, OFFSET) < 1e-4
    assert_allclose(
        model.raw_predict(X, offset=OFFSET)[:, 0], X @ model.coef_ + model.intercept_ + OFFSET
    )
    assert model.score(X, y, offset=OFFSET) == r2_score(y, model.predict(X, offset=OFFSET))


@pytest.mark.parametrize(
    ("loss", "solver"),
    [(loss, s) for loss in ("logistic", "hinge") for s in ("auto", "lbfgs", "cd", "sdca", "sgd")]
    + [
        ("hinge", "interior-point"),
        ("multiclass_hinge", "interior-point"),
        ("multiclass_hinge", "sdca"),
    ],
)
def test_every_solver_of_a_classifier_adds_it(loss, solver):
    tasks = [(X, LABELS, OFFSET), (sp.csr_array(X), CLASSES, OFFSETS)]
    for rows, y, offset in tasks[loss == "multiclass_hinge" :]:
        model = LinearLossClassifier(loss, solver=solver, random_state=0).fit(
            rows, y, offset=offset
        )
        assert excess(model, loss, X, y, None, offset) < (1e-2 if solver == "sgd" else 1e-4)


def test_every_method_of_a_classifier_adds_it():
    model = LinearLossClassifier().fit(X, LABELS, offset=OFFSET)
    scores = X @ model.coef_[0] + model.intercept_ + OFFSET
    assert_allclose(model.decision_function(X, offset=OFFSET), scores)
    assert_allclose(model.predict_proba(X, offset=OFFSET)[:, 1], expit(scores))
    assert_allclose(model.predict_log_proba(X, offset=OFFSET)[:, 1], np.log(expit(scores)))
    assert_array_equal(model.predict(X, offset=OFFSET), scores > 0)
    assert model.score(X, LABELS, offset=OFFSET) == np.mean((scores > 0) == LABELS)
    assert_allclose(
        model.loss_samples(X, LABELS, offset=OFFSET), np.logaddexp(0, scores) - LABELS * scores
    )


def test_calibration_sees_it():
    model = LinearLossClassifier("squared_hinge").fit(X, LABELS, offset=OFFSET)
    assert model.predict_proba(X, offset=OFFSET)[:, 1].mean() == pytest.approx(
        LABELS.mean(), abs=0.03
    )


def test_a_logarithm_of_exposure_is_a_weight_on_the_rate():
    """Rows that differ only in their offset must not be taken for copies."""
    rows, exposure, options = np.sign(X), np.exp(OFFSET), {"loss": "poisson", "alpha": 0}
    rate = LinearLossRegressor(**options, tol=1e-10).fit(rows, COUNTS / exposure, exposure)
    for solver, tol, within in ("auto", 1e-10, 1e-4), ("sgd", None, 0.03):
        model = LinearLossRegressor(**options, solver=solver, tol=tol, random_state=0)
        model.fit(rows, COUNTS, offset=OFFSET)
        assert_allclose(model.predict(rows, offset=0), rate.predict(rows), rtol=within)


@pytest.mark.parametrize(
    ("model", "batches"),
    [
        (sl.MLPLossRegressor(hidden_layer_sizes=(4,), solver="adam"), 0),
        (sl.MLPLossRegressor(hidden_layer_sizes=(4,), solver="lbfgs"), 0),
        (sl.MLPLossRegressor(hidden_layer_sizes=(4,)), 150),
        (LinearLossRegressor(), 10),
        (LinearLossRegressor(early_stopping=True), 0),
    ],
    ids=repr,
)
def test_networks_streams_and_early_stopping_learn_the_rate(model, batches):
    model.set_params(loss="poisson", random_state=0)
    for _ in range(batches):
        model.partial_fit(X, COUNTS, offset=OFFSET)
    model = model if batches else model.fit(X, COUNTS, offset=OFFSET)
    assert r2_score(0.5 * X[:, 0] - 1, model.raw_predict(X, offset=0)) > 0.8


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_under_tweedies_loss_it_weights_the_rate_by_a_power_of_the_exposure(power):
    exposure, y = np.exp(OFFSET), COUNTS + 0.5
    model = LinearLossRegressor(sl.losses.Tweedie(power), alpha=0, tol=1e-10)
    expected = model.fit(X, y / exposure, exposure ** (2 - power)).predict(X)
    assert_allclose(model.fit(X, y, offset=OFFSET).predict(X, offset=0), expected, rtol=1e-4)


def test_the_prices_of_the_example_add_up_to_what_was_paid():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "price_claims.py"))
    policies, paid, years = example["policies"], example["paid"], example["years"]
    assert example["premium"].predict(policies) @ years == pytest.approx(paid.sum(), rel=0.01)
    # On these claims the two forms do differ.
    model = LinearLossRegressor("tweedie").fit(policies, paid, offset=np.log(years))
    assert model.predict(policies, offset=np.log(years)).sum() > 1.05 * paid.sum()


def tuned_factor(model, rows, y, offset):
    """By which a network's tuner changed alpha. One epoch is too short to tune it in."""
    model.set_params(hidden_layer_sizes=(16,), tol=0, random_state=0)
    first = model.set_params(max_iter=1).fit(rows, y, offset=offset).alpha_
    return model.set_params(max_iter=150).fit(rows, y, offset=offset).alpha_ / first


def test_a_networks_tuner_does_not_take_the_offsets_part_for_overfitting():
    """Without each one's offset, the held-out rows would fit far worse than the others."""
    rng = np.random.default_rng(0)
    rows, offset = rng.normal(size=(2000, 3)), 6 * rng.normal(size=2000)
    y = 3 * rows[:, 0] + offset + rng.logistic(size=2000) > 0
    assert tuned_factor(sl.MLPLossClassifier(), rows, y, offset) < 10


def test_validation_rows_have_their_own():
    model, held = LinearLossRegressor("poisson"), {"X_val": X[:50], "y_val": COUNTS[:50]}
    with pytest.raises(ValueError, match="needs offset_val"):
        model.fit(X, COUNTS, offset=OFFSET, **held)
    model.fit(X, COUNTS, offset=OFFSET, offset_val=OFFSET[:50], **held)
    deviance = mean_poisson_deviance(COUNTS[:50], model.predict(X[:50], offset=OFFSET[:50]))
    assert 2 * model.validation_loss_curve_[-1] == pytest.approx(deviance)


@pytest.mark.parametrize("kind", [LinearLossClassifier, LinearLossRegressor])
def test_a_model_fitted_with_one_never_goes_without(kind):
    model = kind().fit(X, LABELS, offset=OFFSET)
    for name in "predict", "raw_predict", "predict_proba", "decision_function":
        with pytest.raises(ValueError, match="fitted with an offset"):
            getattr(model, name, model.predict)(X)
    for method in model.score, model.loss_samples, model.partial_fit:
        with pytest.raises(ValueError, match="fitted with an offset"):
            method(X, LABELS)
    assert model.fit(X, LABELS).predict(X).shape == (300,)


@pytest.mark.parametrize(
    ("offset", "message"),
    [
        (OFFSET[:10], r"shape \(10,\)"),
        (np.where(LABELS, OFFSET, -np.inf), "exposure of 0"),
        (["a"] * 300, "real numbers"),
        (OFFSETS[:, :2], "3 scores; it has 2"),
        (OFFSET, "3 scores; it has 1"),
    ],
)
def test_a_wrong_offset_is_refused(offset, message):
    model = LinearLossClassifier().fit(X, CLASSES, offset=OFFSETS)
    with pytest.raises(ValueError, match=message):
        model.predict(X, offset=offset)
    with pytest.raises(ValueError, match=message):
        model.fit(X, CLASSES, offset=offset)


def held_out_deviances(alpha):
    for train, test in KFold(3).split(X):
        scaler = StandardScaler().fit(X[train])
        model = LinearLossRegressor("poisson", alpha=alpha)
        model.fit(scaler.transform(X[train]), COUNTS[train], offset=OFFSET[train])
        predicted = model.predict(scaler.transform(X[test]), offset=OFFSET[test])
        yield mean_poisson_deviance(COUNTS[test], predicted)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(("scoring", "factor"), [(None, -0.5), ("neg_mean_poisson_deviance", -1)])
def test_a_search_splits_it_with_the_rows(scoring, factor, routing):
    with config_context(enable_metadata_routing=routing):
        model, alphas = LinearLossRegressor("poisson"), [10, 1, 0.1]
        if routing:
            model.set_fit_request(offset=True).set_predict_request(offset=True)
        pipeline = make_pipeline(StandardScaler(), model)
        search = LossSearchCV(pipeline, alphas=alphas, cv=3, scoring=scoring)
        search.fit(X, COUNTS, offset=OFFSET)
        predicted = search.predict(X, offset=OFFSET)
        assert_array_equal(predicted, search.best_estimator_.predict(X, offset=OFFSET))
        score = search.score(X, COUNTS, offset=OFFSET)
    assert score == pytest.approx(factor * mean_poisson_deviance(COUNTS, predicted))
    expected = [factor * np.mean(list(held_out_deviances(alpha))) for alpha in alphas]
    assert_allclose(search.cv_results_["mean_test_score"], expected, rtol=2e-3)
    assert search.row_losses_.mean() == pytest.approx(search.best_score_ / factor / 2)
    assert search.constant_score_ == pytest.approx(
        factor * np.mean(list(held_out_deviances(1e9))), rel=2e-3
    )
    with pytest.raises(ValueError, match="fitted with an offset"):
        search.predict(X)


def test_scikit_learn_routes_it():
    with config_context(enable_metadata_routing=True):
        model = LinearLossRegressor().set_fit_request(offset=True).set_score_request(offset=True)
        found = cross_val_score(model, X, X[:, 0] + OFFSET, params={"offset": OFFSET})
    assert found.min() > 0.999


@pytest.mark.filterwarnings("ignore:Nothing beat")  # on so few rows
@pytest.mark.parametrize("n_rows", [12, 60])
def test_leave_one_out_scores_are_those_of_real_refits(n_rows):
    rows, y, offset = X[:n_rows], COUNTS[:n_rows], OFFSET[:n_rows]
    model, expected = LinearLossRegressor("poisson", alpha=0.1, lower_bounds={1: 0}), []
    for train, test in KFold(n_rows).split(rows):
        model.fit(rows[train], y[train], offset=offset[train])
        expected += [*model.loss_samples(rows[test], y[test], offset=offset[test])]
    search = LossSearchCV(model, alphas=[0.1], cv="loo").fit(rows, y, offset=offset)
    assert -search.best_score_ == pytest.approx(np.mean(expected), rel=0.02)
    assert search.row_losses_.mean() == pytest.approx(np.mean(expected), rel=0.02)
