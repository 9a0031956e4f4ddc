"""The MLPs at their defaults: what they generalise to, and when they warn."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine, make_friedman1
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from sklearn_losses import MetricEmbedder, MLPLossClassifier, MLPLossRegressor
from tests.callbacks import After
from tests.setups import Setup, blas_threads, contents, quality


def loans(n=14_000):
    """About 5% positives, from five of ten numeric columns, beside 60 categories of no use."""
    rng = np.random.default_rng(0)
    numbers, shares = rng.normal(size=(n, 10)), 1 / np.arange(1, 61)
    categories = np.eye(60)[rng.choice(60, n, p=shares / shares.sum())]
    y = 0.5 * numbers[:, :5].sum(axis=1) - 3.4 + rng.logistic(size=n) > 0
    return np.hstack([numbers, categories]), y


def texts(n=4000, words=3000):
    """Tf-idf of 40 words a row under Zipf's law. A tenth of them belong to the row's class."""
    rng = np.random.default_rng(0)
    y, rows = rng.integers(3, size=n), np.repeat(np.arange(n), 40)
    chosen = (words ** rng.random(len(rows))).astype(int) - 1
    chosen = np.where(rng.random(len(rows)) < 0.1, (chosen + 797 * (y[rows] + 1)) % words, chosen)
    counts = sp.csr_array((np.ones(len(rows)), (rows, chosen)), (n, words))
    return TfidfTransformer().fit_transform(counts), y


def held_out_loss(model, X, y, n_train):
    return log_loss(y[n_train:], model.fit(X[:n_train], y[:n_train]).predict_proba(X[n_train:]))


@pytest.mark.parametrize("options", [{}, {"solver": "sgd"}, {"dropout": 0.3}], ids=str)
def test_rare_events_are_not_overfitted(options):
    X, y = loans()
    linear = held_out_loss(LogisticRegression(), X, y, 7000)
    assert held_out_loss(MLPLossClassifier(random_state=0, **options), X, y, 7000) < 1.03 * linear


def test_wrong_labels_cost_a_network_no_more_than_a_line():
    X, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    order = rng.permutation(len(y))
    X, train, test = scale(X), order[:1200], order[1200:]
    noisy = np.where(rng.random(len(y)) < 0.4, (y + rng.integers(1, 10, len(y))) % 10, y)
    network, line = (
        model.fit(X[train], noisy[train]).score(X[test], y[test])
        for model in (MLPLossClassifier(random_state=0), LogisticRegression(max_iter=1000))
    )
    assert network > line + 0.03


def test_alpha_rises_with_the_noise_and_is_left_alone_if_given():
    X, clean = make_friedman1(1000, random_state=0)
    noisy = clean + np.random.default_rng(0).normal(0, 10, 1000)

    def tuned_over_first(y):
        first = MLPLossRegressor(max_iter=1, tol=0).fit(X, y).alpha_
        return MLPLossRegressor(random_state=0).fit(X, y).alpha_ / first

    assert tuned_over_first(clean) < 0.5 < 2 < tuned_over_first(noisy)
    assert MLPLossRegressor(alpha=0.01, max_iter=20, tol=0).fit(X, noisy).alpha_ == 0.01


def test_a_stream_and_a_warm_fit_go_on_with_the_tuned_alpha():
    X, y = loans(2000)
    model = MLPLossClassifier(feature_curves=False, random_state=0).fit(X, y)
    tuned, before = model.alpha_, model.predict_proba(X)
    assert tuned > 1.5 * MLPLossClassifier(max_iter=1, tol=0).fit(X, y).alpha_
    twin = pickle.loads(pickle.dumps(model)).partial_fit(X[:10], y[:10])
    assert twin.alpha_ == pytest.approx(tuned, rel=0.01)
    assert np.abs(twin.predict_proba(X) - before).mean() < 0.005
    assert model.set_params(warm_start=True, max_iter=20, tol=0).fit(X, y).alpha_ == tuned


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_tuning_sees_neither_row_order_nor_copies(form, seed):
    (X, y), rng = loans(700), np.random.default_rng(seed)
    weights = rng.integers(0, 4, 700)
    copies = rng.permutation(np.repeat(np.arange(700), weights))
    options = {"max_iter": 20, "tol": 0, "random_state": seed}
    weighted = MLPLossClassifier(**options).fit(form(X), y, weights)
    copied = MLPLossClassifier(**options).fit(form(X[copies]), y[copies])
    assert weighted.alpha_ != MLPLossClassifier(max_iter=1, tol=0).fit(X, y, weights).alpha_
    assert_allclose(weighted.raw_predict(X), copied.raw_predict(X), rtol=0, atol=1e-9)


@pytest.mark.parametrize("how", ["sparse", "dense"])
def test_a_network_on_tf_idf_is_near_the_linear_model(how):
    X, y = texts()
    train = X[:1000].toarray() if how == "dense" else X[:1000]
    model = MLPLossClassifier(hidden_layer_sizes=(32,), max_iter=60, tol=0, random_state=0)
    model.fit(train, y[:1000])
    linear = LogisticRegression().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
    assert model.score(X[1000:], y[1000:]) > linear - 0.03


def test_a_stream_does_not_magnify_rare_words():
    """On standardised columns it scores 0.64."""
    X, y = texts()
    model = MLPLossClassifier(hidden_layer_sizes=(32,), random_state=0)
    for rows in np.tile(np.arange(1000).reshape(5, 200), (20, 1)):
        model.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
    assert model.score(X[1000:], y[1000:]) > 0.7


def test_a_rare_column_may_be_in_any_unit():
    rng = np.random.default_rng(0)
    X = (rng.random((1000, 12)) < 0.2) * 1.0
    y = np.logical_xor(X[:, 0], X[:, 1])
    X[:, :2] *= [1e-6, 1e6]
    assert MLPLossClassifier(random_state=0).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(("form", "cell"), [(np.array, 999999), (sp.csr_array, -1e100)])
@pytest.mark.parametrize(
    "model",
    [
        MLPLossClassifier(),
        MLPLossClassifier(solver="lbfgs"),
        MLPLossRegressor(),
        MetricEmbedder(),
        MetricEmbedder("contrastive", normalize=False),
    ],
    ids=repr,
)
def test_a_wild_cell_in_each_column_costs_little(model, form, cell):
    X, y = Setup(type(model), "auto").data(3000, 6, classes=3)
    wild = X[:1000].copy()
    wild[np.arange(6), np.arange(6)] = cell
    wild, model = form(wild), clone(model).set_params(random_state=0, max_iter=40, tol=0)
    before = contents(wild)
    clean = quality(model.fit(X[:1000], y[:1000]), X[1000:], y[1000:])
    assert quality(model.fit(wild, y[:1000]), X[1000:], y[1000:]) > clean - 0.02
    assert contents(wild) == before


def test_a_wild_cell_does_not_stall_a_stream():
    X, y = make_friedman1(6000, random_state=0)
    wild = X.copy()
    wild[300, :5] = 999999
    scores = []
    for rows in X, wild:
        model = MLPLossRegressor(random_state=0)
        for batch in np.tile(np.arange(6000).reshape(-1, 200), (4, 1)):
            model.partial_fit(rows[batch], y[batch])
        scores.append(model.score(X, y))
    assert scores[1] > scores[0] - 0.02


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_small_network_trains_on_one_thread_and_gives_the_others_back(solver):
    seen = []
    model = MLPLossClassifier(solver=solver, max_iter=2, tol=0)
    with threadpool_limits(2, "blas"):
        model.set_callbacks(After(1, lambda: seen.append(blas_threads())))
        model.fit(*load_wine(return_X_y=True))
        assert (seen[0], blas_threads()) == ({1}, {2})


@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("kind", [MLPLossClassifier, MLPLossRegressor, MetricEmbedder])
def test_a_rate_too_low_to_learn_warns(kind, solver):
    X, y = load_digits(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="learnt nothing.*Raise learning_rate_init"):
        kind(solver=solver, learning_rate_init=1e-7, random_state=0).fit(X[:300], y[:300])


def test_fine_tuning_at_a_low_rate_does_not_warn():
    X, y = load_wine(return_X_y=True)
    model = MLPLossClassifier(random_state=0).fit(X, y)
    assert model.set_params(warm_start=True, learning_rate_init=1e-6).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_a_network_that_ends_constant_warns(solver):
    with pytest.warns(ConvergenceWarning, match="learnt nothing.*ignores X.*Lower alpha"):
        MLPLossClassifier(alpha=10, solver=solver, random_state=0).fit(*load_wine(return_X_y=True))


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_many_warm_fits_of_one_epoch_are_as_good_as_one_long_fit(solver):
    X, y = make_friedman1(1400, noise=1, random_state=0)
    options = {"solver": solver, "tol": 0, "random_state": 0}
    long = MLPLossRegressor(max_iter=300, **options).fit(X[:400], y[:400])
    warm = MLPLossRegressor(max_iter=1, warm_start=True, **options)
    for _ in range(300):
        warm.fit(X[:400], y[:400])
    assert warm.score(X[400:], y[400:]) > long.score(X[400:], y[400:]) - 0.02


@pytest.mark.parametrize("kind", [MLPLossClassifier, MetricEmbedder])
def test_warm_fits_settle_and_a_saved_model_goes_on_alike(kind):
    """A fresh Adam moves every weight by the whole rate, however small its gradient is."""
    X, y = load_wine(return_X_y=True)
    model = kind(max_iter=1, tol=0, warm_start=True, random_state=0)
    first = model.fit(X, y).raw_predict(X)
    early = np.abs(model.fit(X, y).raw_predict(X) - first).mean()
    for _ in range(200):
        model.fit(X, y)
    twin, last = pickle.loads(pickle.dumps(model)), model.raw_predict(X)
    assert np.abs(model.fit(X, y).raw_predict(X) - last).mean() < early / 10
    assert_array_equal(twin.fit(X, y).raw_predict(X), model.raw_predict(X))


def test_adam_keeps_the_digits_of_float64_input():
    X, y = make_friedman1(300, random_state=0)
    model = MLPLossRegressor(random_state=0).fit(X + 1e9, y + 1e9)
    assert {array.dtype for array in model.coefs_ + model.intercepts_} == {np.dtype(float)}
    assert model.score(X + 1e9, y + 1e9) > 0.9


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("sizes", [(5,), (6, 5)])
@pytest.mark.parametrize("kind", [MLPLossClassifier, MLPLossRegressor])
def test_hidden_features_are_the_last_hidden_layer(kind, sizes, form):
    X, y = load_wine(return_X_y=True)
    model = kind(hidden_layer_sizes=sizes, activation="tanh", max_iter=5, tol=0).fit(X, y)
    expected = X
    for weights, intercept in zip(model.coefs_[:-1], model.intercepts_):
        expected = np.tanh(expected @ weights + intercept)
    assert_allclose(model.set_params(activation="relu").hidden_features(form(X)), expected)
    assert model.hidden_features(form(X.astype(np.float32))).dtype == np.float32


def test_hidden_features_refuse_what_they_cannot_serve():
    X, y = load_wine(return_X_y=True)
    model = MLPLossClassifier(max_iter=1, tol=0)
    with pytest.raises(NotFittedError):
        model.hidden_features(X)
    with pytest.raises(ValueError, match="infinity"):
        model.fit(X, y).hidden_features(np.full((1, 13), -np.inf))
    with pytest.raises(ValueError, match="no hidden layer"):
        model.set_params(hidden_layer_sizes=()).fit(X, y).hidden_features(X)
