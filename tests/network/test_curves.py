"""The network with learnt curves and scales: its gradient, its fitted form and its uses."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_pinball_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from sklearn_losses import LossSearchCV, MLPLossClassifier, MLPLossRegressor, losses
from sklearn_losses._data.matrix import as_matrix
from sklearn_losses._data.moments import Scaler
from sklearn_losses._data.samples import Samples
from sklearn_losses._network.curves import Bins
from sklearn_losses._network.ensemble import Ensemble
from sklearn_losses._network.knots import BINS, many_valued, quantile_knots
from sklearn_losses._network.sample import sample_rows
from sklearn_losses._task.predictor import Predictor
from tests.setups import assert_same

BRIEF = {"max_iter": 10, "tol": 0, "random_state": 0}


def table(n=400):
    """A skewed amount, a step, a column that is mostly zero, a flag, a constant and noise."""
    rng = np.random.default_rng(0)
    amount, age, noise = rng.lognormal(0, 2, n), rng.integers(18, 80, n), rng.normal(size=n)
    gains, flag = rng.normal(size=n) * (rng.random(n) < 0.2), rng.random(n) < 0.3
    y = np.sin(np.log(amount)) + (age > 65) + flag * (gains > 0) + rng.normal(0, 0.2, n)
    return np.column_stack([amount, age, gains, flag, np.ones(n), noise]), y


def ensemble(X, sizes, members, rows=slice(None)):
    sample = sample_rows(Samples(as_matrix(X[rows]), np.zeros(len(X))[rows], np.ones(len(X))[rows]))
    knots = quantile_knots(X[:, columns := many_valued(X)], np.ones(len(X)))
    scaler = Scaler(X[rows].mean(axis=0), 1 / (X[rows].std(axis=0) + 1))
    bins = Bins.of(sample, columns, knots)
    return Ensemble(scaler, (X.shape[1], *sizes), "tanh", np.dtype(float), members, bins)


SHAPES = [((4, 3, 2), 3), ((4, 1), 2), ((2,), 1)]


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize(("sizes", "members"), SHAPES)
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_the_gradient_matches_differences(form, sizes, members, dropout):
    X, rng, rows = table(80)[0], np.random.default_rng(0), np.arange(5, 70)
    network = ensemble(X, sizes, members)
    passes, params = network.passes(as_matrix(form(X)), dropout), rng.normal(0, 0.5, network.size)
    slopes = rng.normal(size=(members * len(rows), sizes[-1]))

    def value(params):
        outputs = passes.forward(network.layers(params), rows, np.random.default_rng(1))
        return np.vdot(slopes, outputs)

    value(params)
    passes.backward(network.layers(params), slopes, network.layers(found := np.empty(network.size)))
    for start, stop in zip(network.bounds, network.bounds[1:]):  # each kind of parameter apart
        step = np.zeros(network.size)
        step[start:stop] = 1e-6 * rng.normal(size=stop - start)
        difference = (value(params + step) - value(params - step)) / 2
        assert found @ step == pytest.approx(difference, rel=1e-5)


@pytest.mark.parametrize(("sizes", "members"), SHAPES)
def test_the_exported_network_is_the_mean_of_the_members_and_loads_back(sizes, members):
    X = table(80)[0]
    network, new = ensemble(X, sizes, members), np.vstack([X, 3 * X - 50, 3 * X])
    params = np.random.default_rng(0).normal(0, 0.5, network.size)

    def outputs(network, params):
        passes = network.passes(as_matrix(new))
        found = passes.forward(network.layers(params), np.arange(len(new)))
        return found.reshape(members, len(new), -1)

    layers, expected = network.export(params), outputs(network, params)
    assert_allclose(Predictor(layers, "tanh").scores(new), expected.mean(axis=0), atol=1e-10)
    other = ensemble(X, sizes, members, rows=slice(30))  # on other scales and centres
    assert_allclose(outputs(other, other.load(layers)), expected, atol=1e-10)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(3, 300), st.integers(0, 5000), st.integers(0, 100))
def test_knots_span_the_column_and_a_tie_takes_at_most_one_bin(distinct, zeros, seed):
    column = np.append(np.random.default_rng(seed).normal(size=distinct), np.zeros(zeros))
    knots = quantile_knots(column[:, None], np.ones(len(column)))[0]
    assert (knots[0], knots[-1]) == (column.min(), column.max()) and (np.diff(knots) >= 0).all()
    assert len(set(knots)) >= min(distinct, BINS - 1)


def test_a_column_needs_three_values_for_a_curve():
    X = np.array([[0, 0, -1, 2, 5, 0], [1, 1, 0, 3, 5, 0], [1, 2, 1, 3, 5, 0.0]])
    assert many_valued(X).tolist() == many_valued(sp.csr_array(X)).tolist() == [1, 2]


@pytest.fixture(scope="module")
def fitted():
    X, y = table(1000)
    return MLPLossRegressor(random_state=0).fit(X[:600], y[:600]), X, y


def test_the_default_beats_the_plain_network_and_boosting_on_a_table(fitted):
    model, X, y = fitted
    for other in MLPLossRegressor(feature_curves=False), HistGradientBoostingRegressor(max_iter=50):
        other.set_params(random_state=0).fit(X[:600], y[:600])
        assert 1 - model.score(X[600:], y[600:]) < 0.9 * (1 - other.score(X[600:], y[600:]))


def test_a_quantile_beats_boosting():
    X, y = table(2000)
    ours = MLPLossRegressor(losses.Quantile(0.9), max_iter=100, tol=0, random_state=0)
    boosting = HistGradientBoostingRegressor(loss="quantile", quantile=0.9, max_iter=50)
    found = [model.fit(X[:600], y[:600]).predict(X[600:]) for model in (ours, boosting)]
    assert np.less(*(mean_pinball_loss(y[600:], own, alpha=0.9) for own in found))


def test_the_attributes_reproduce_the_scores_and_hidden_features(fitted):
    model, X, _ = fitted
    assert model.curve_columns_.tolist() == [0, 1, 2, 5]
    curves = zip(model.curve_columns_, model.curve_knots_, model.curve_heights_)
    values = [np.interp(X[:, j], knots, own) for j, knots, heights in curves for own in heights.T]
    units = np.column_stack([X, *values])
    for weights, intercept in zip(model.coefs_[:-1], model.intercepts_):
        units = np.maximum(units @ weights + intercept, 0)
    expected = units @ model.coefs_[-1] + model.intercepts_[-1]
    assert_allclose(model.hidden_features(X), units, atol=1e-10)
    for form in np.array, np.asfortranarray, sp.csr_array, sp.csc_matrix, da.from_array:
        assert_allclose(model.raw_predict(form(X)), expected, atol=1e-10)
    assert_allclose(model.raw_predict(X.astype(np.float32)), expected, atol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize("cell", [np.nan, np.inf])
def test_a_cell_that_is_not_finite_is_refused(fitted, cell):
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        fitted[0].predict([[cell, 30, 0, 0, 1, 0]])


@pytest.mark.parametrize(
    ("options", "curved", "widths"),
    [
        ({}, True, [160, 160]),
        ({"solver": "sgd"}, True, [160, 160]),
        ({"loss": lambda residual: np.log1p(residual**2)}, True, [160, 160]),
        ({"feature_curves": False}, False, [100]),
        ({"alpha": 0.01}, False, [100]),
        ({"solver": "lbfgs"}, False, [100]),
        ({"early_stopping": True}, False, [100]),
        ({"hidden_layer_sizes": (7, 3)}, False, [7, 3]),
        ({"feature_curves": True, "alpha": 0.01}, True, [160, 160]),
        ({"feature_curves": True, "early_stopping": True}, True, [160, 160]),
        ({"feature_curves": True, "hidden_layer_sizes": (7, 3)}, True, [7, 3]),
        ({"feature_curves": True, "hidden_layer_sizes": ()}, True, []),
    ],
)
def test_which_network_the_parameters_give(options, curved, widths):
    model = MLPLossRegressor(**BRIEF, **options).fit(*table())
    assert (model.curve_columns_ is not None) == curved
    assert [len(intercept) for intercept in model.intercepts_[:-1]] == widths


def test_pixels_words_embeddings_and_tiny_data_keep_the_plain_network():
    rng, (pixels, digit) = np.random.default_rng(0), load_digits(return_X_y=True)
    words, labels = sp.random_array((300, 2000), density=0.02, rng=rng), np.arange(300) % 2
    for X, y in [
        (scale(pixels), digit),
        (words, labels),
        (words > 0, labels),
        (rng.normal(size=(300, 384)), labels),
        load_iris(return_X_y=True),
    ]:
        assert MLPLossClassifier(**BRIEF).fit(X, y).curve_columns_ is None


def test_held_out_rows_find_a_wide_table_in_one_unit():
    X = np.random.default_rng(0).normal(size=(400, 24))
    y = np.sin(4 * X[:, 0]) + (X[:, 1] > 1)
    assert MLPLossRegressor(**BRIEF).fit(X, y).curve_columns_ is not None


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_storage_order_and_copies_do_not_show(solver):
    (X, y), rng = table(), np.random.default_rng(0)
    weights = rng.integers(0, 4, len(y))
    copies = rng.permutation(np.repeat(np.arange(len(y)), weights))

    def fit(*data):
        return MLPLossRegressor(feature_curves=True, solver=solver, **BRIEF).fit(*data)

    assert_same(fit(X[copies], y[copies]), weighted := fit(X, y, weights), X)
    assert_same(fit(sp.csr_array(X), y, weights), weighted, X, 1e-2)
    single = fit(X.astype(np.float32), y, weights)
    assert single.coefs_[0].dtype == np.float32
    assert single.score(X, y) == pytest.approx(weighted.score(X, y), abs=0.1)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_dask_gives_the_model_of_the_rows_in_memory(loss):
    X, y = (np.concatenate([part, part[:50]]) for part in table(200))  # copies in other chunks
    options = BRIEF | {"feature_curves": True, "solver": "lbfgs", "max_iter": 4}
    spread = MLPLossRegressor(loss, **options).fit(da.from_array(X, (90, 6)), da.from_array(y, 90))
    assert_same(spread, MLPLossRegressor(loss, **options).fit(X, y), X, 1e-5)


def test_an_offset_and_wild_cells_cost_little(fitted):
    model, X, y = fitted
    wild, offset = X[:600].copy(), np.random.default_rng(0).normal(0, 5, 600)
    wild[[0, 1], [1, 5]] = 999999, -1e100
    other = MLPLossRegressor(random_state=0, max_iter=150, tol=0)
    other.fit(wild, y[:600] + offset, offset=offset)
    assert other.score(X[600:], y[600:], offset=0) > model.score(X[600:], y[600:]) - 0.03


@pytest.mark.parametrize("how", ["adam", "sgd", "lbfgs", "stream"])
def test_training_goes_on_with_the_curves(fitted, how):
    model, X, y = fitted
    twin = pickle.loads(pickle.dumps(model))
    if how == "stream":
        for rows in np.arange(600).reshape(-1, 50):
            twin.partial_fit(X[rows], y[rows])
    else:
        twin.set_params(warm_start=True, solver=how, max_iter=20, tol=0).fit(X[:500], y[:500])
    assert_array_equal(twin.curve_knots_, model.curve_knots_)
    assert not np.array_equal(twin.curve_heights_, model.curve_heights_)
    assert twin.score(X[600:], y[600:]) > model.score(X[600:], y[600:]) - 0.05


@pytest.mark.parametrize("sizes", ["auto", ()])
def test_a_stream_learns_curves_if_asked(sizes):
    X, y = table(2000)
    labels = y > np.median(y)
    model = MLPLossClassifier(
        "hinge", hidden_layer_sizes=sizes, feature_curves=True, random_state=0
    )
    for rows in np.tile(np.arange(1600).reshape(-1, 400), (15, 1)):
        model.partial_fit(X[rows], labels[rows], [False, True])
    assert model.score(X[1600:], labels[1600:]) > 0.85
    assert MLPLossClassifier().partial_fit(X, labels, [False, True]).curve_columns_ is None


@pytest.mark.parametrize("curves", [True, False])
def test_a_warm_start_cannot_add_or_drop_curves(curves):
    model = MLPLossRegressor(feature_curves=curves, warm_start=True, **BRIEF).fit(*table())
    with pytest.raises(ValueError, match=f"cannot go on.*feature_curves={not curves}"):
        model.set_params(feature_curves=not curves).fit(*table())


def test_memory_is_linear_in_the_columns():
    peaks = []
    for d in 2, 100, 400:  # the first fit loads the kernels
        X = np.random.default_rng(0).normal(size=(60, d))
        tracemalloc.start()
        MLPLossRegressor(feature_curves=True, max_iter=1, tol=0).fit(X, X[:, 0]).predict(X)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 4.2 * peaks[1]


@pytest.mark.parametrize("piped", [False, True])
def test_a_search_takes_the_network_of_a_default_fit(piped):
    model, prefix = MLPLossRegressor(**BRIEF), "mlplossregressor__" * piped
    estimator = make_pipeline(StandardScaler(), model) if piped else model
    X, y = table(500)
    search = LossSearchCV(estimator, ["squared_error"], alphas=[1e-3], cv=2).fit(X, y)
    assert search.best_params_[f"{prefix}feature_curves"] is True
    assert (search.best_estimator_[-1] if piped else search.best_estimator_).curve_columns_.size
    assert model.feature_curves == "auto"
    halves = (slice(250), slice(250, None)), (slice(250, None), slice(250))
    for k, (test, train) in enumerate(halves):
        expected = search.best_estimator_.fit(X[train], y[train]).score(X[test], y[test])
        assert search.cv_results_[f"split{k}_test_score"][0] == pytest.approx(expected)
    assert f"{prefix}feature_curves" not in search.fit(X[:150], X[:150, 1]).best_params_


def test_a_search_of_curves_brackets_the_tuned_alpha():
    X, y = table(500)
    search = LossSearchCV(MLPLossRegressor(**BRIEF), ["squared_error"], cv=2).fit(X, y)
    tuned = MLPLossRegressor(**BRIEF).fit(X[250:], y[250:]).alpha_
    halvings = np.log2(search.cv_results_["param_alpha"] / tuned)
    assert_allclose(np.diff(halvings), -1, atol=1e-3)
    assert np.abs(halvings).min() < 1e-3


@pytest.mark.parametrize("sizes", ["auto", ()])
def test_ordered_classes_take_curves(sizes):
    X, y = table(1000)
    grades = np.digitize(y, [-0.3, 0.4, 1.0])
    options = {"hidden_layer_sizes": sizes, "max_iter": 100, "tol": 0, "random_state": 0}
    plain, curved = (
        MLPLossClassifier("ordinal", feature_curves=curves, **options).fit(X[:600], grades[:600])
        for curves in (False, True)
    )
    assert curved.coefs_[-1].shape[1] == 1 and (np.diff(curved.thresholds_) > 0).all()
    assert (score := curved.score(X[600:], grades[600:])) > plain.score(X[600:], grades[600:])
    assert curved.partial_fit(X[:50], grades[:50]).score(X[600:], grades[600:]) > score - 0.03
