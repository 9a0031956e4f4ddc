"""The tuned penalty on awkward data: near copies, survey weights, clean targets, counts, prices."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_blobs
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.neural_network import MLPRegressor

from sklearn_losses import MLPLossClassifier, MLPLossRegressor, losses
from sklearn_losses._data.matrix import as_matrix
from sklearn_losses._data.moments import Scaler
from sklearn_losses._data.samples import Samples
from sklearn_losses._network.groups import row_groups
from sklearn_losses._network.sample import count_distinct
from tests.setups import assert_same


def noisy_labels(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    return X, X[:, 0] + 0.5 * X[:, 1] + rng.logistic(size=n) > 0, rng


def samples_of(X):
    return Samples(as_matrix(X), np.zeros(X.shape[0]), np.ones(X.shape[0]))


def groups_of(X, form=np.array, n_outputs=1):
    return row_groups(samples_of(form(X)), Scaler(X.mean(axis=0), 1 / X.std(axis=0)), n_outputs)


@pytest.mark.parametrize(("noise", "sizes"), [(0.01, "auto"), (0.2, "auto"), (0.1, (100,))])
def test_repeated_measurements_are_not_learnt_by_heart(noise, sizes):
    B, y, rng = noisy_labels(3400, 10)
    X = np.repeat(B[:400], 10, axis=0) + rng.normal(0, noise, (4000, 10))
    model = MLPLossClassifier(hidden_layer_sizes=sizes, random_state=0).fit(X, y[:400].repeat(10))
    assert log_loss(y[400:], model.predict_proba(B[400:])) < 0.63  # the truth has 0.58


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize(
    ("d", "most", "noisy"), [(8, 3, 8), (12, 40, 12), (200, 9, 200), (12, 9, 2)]
)
def test_groups_are_the_subjects(form, d, most, noisy):
    rng = np.random.default_rng(0)
    subjects = rng.permutation(np.repeat(np.arange(150), rng.integers(1, most + 1, 150)))
    X = rng.normal(size=(150, d))[subjects]
    X[:, :noisy] += rng.normal(0, 0.05, (len(X), noisy))
    groups, size = groups_of(X, form)
    assert len(set(zip(groups, subjects))) == 150 and len(set(groups)) >= 148
    assert size == pytest.approx(len(X) / 150, rel=0.02)


def test_independent_rows_and_classes_are_no_groups():
    assert groups_of(noisy_labels(2000, 8)[0])[1] == 1
    assert groups_of(make_blobs(2000, 10, centers=100, random_state=0)[0], n_outputs=100)[1] == 1


@pytest.mark.parametrize(
    "options", [{}, {"feature_curves": False}, {"solver": "lbfgs"}, {"loss": "hinge"}], ids=str
)
@pytest.mark.parametrize("unit", [1e-4, 1000])
def test_the_unit_of_the_weights_does_not_matter(options, unit):
    X, y, rng = noisy_labels(400, 5)
    weights, options = rng.lognormal(0, 0.6, 400), options | {"max_iter": 10, "tol": 0}
    plain, scaled = (
        MLPLossClassifier(random_state=0, **options).fit(X, y, own)
        for own in (weights, unit * weights)
    )
    assert scaled.alpha_ == pytest.approx(plain.alpha_)
    assert_same(scaled, plain, X, 1e-5)
    assert scaled.predict_proba(X) == pytest.approx(plain.predict_proba(X), abs=1e-4)
    if "solver" not in options:
        plain.partial_fit(X, y, sample_weight=weights)
        assert_same(scaled.partial_fit(X, y, sample_weight=unit * weights), plain, X, 1e-5)


def test_survey_weights_do_not_overfit():
    X, y, rng = noisy_labels(4000, 10)
    model = MLPLossClassifier(random_state=0).fit(X[:1000], y[:1000], rng.lognormal(12, 0.6, 1000))
    assert log_loss(y[1000:], model.predict_proba(X[1000:])) < 0.62


@pytest.mark.parametrize(("n", "error"), [(1000, 0), (100_000, 0.03)])
def test_distinct_rows_are_counted(n, error):
    X = np.tile(np.arange(float(n)), 2)[:, None]
    assert count_distinct(samples_of(X)) == pytest.approx(n, rel=error)


@pytest.mark.parametrize("periods", [2, 6])
def test_a_clean_target_gets_a_weak_penalty(periods):
    x = np.random.default_rng(0).uniform(0, periods, (2000, 1))
    y = np.sin(2 * np.pi * x[:, 0])
    assert MLPLossRegressor(random_state=0).fit(x[:1000], y[:1000]).score(x[1000:], y[1000:]) > 0.99


def test_a_log_linear_rate_is_not_overfitted():
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(8000, 3)), rng.uniform(0.1, 2, 3000)
    rate, train, offset = np.exp(X @ [0.5, -0.3, 0.2] - 1), X[:3000], np.log(exposure)
    y = rng.poisson(rate[:3000] * exposure)
    ours = MLPLossRegressor("poisson", random_state=0).fit(train, y, offset=offset)
    peer = MLPRegressor(loss="poisson", random_state=0).fit(train, y / exposure, exposure)
    found = ours.predict(X[3000:], offset=0), peer.predict(X[3000:])
    assert np.less(*(mean_poisson_deviance(rate[3000:], own) for own in found))
    assert ours.predict(train, offset=offset).sum() == pytest.approx(y.sum(), rel=0.02)


def test_quantiles_of_skewed_prices_cover_new_rows():
    rng = np.random.default_rng(0)
    X = np.hstack([rng.normal(size=(24_000, 4)), np.eye(12)[rng.integers(12, size=24_000)]])
    y = np.exp(X[:, 0] + 0.3 * np.sin(2 * X[:, 1]) + X[:, 4] + rng.normal(0, 0.15, 24_000))
    model = MLPLossRegressor(losses.Quantile([0.05, 0.5, 0.95]), random_state=0)
    low, _, high = model.fit(X[:9000], y[:9000]).predict(X[9000:]).T
    assert 0.88 < np.mean((low <= y[9000:]) & (y[9000:] <= high)) < 0.92


def test_warm_fits_of_one_iteration_of_lbfgs_are_as_good_as_one_long_fit():
    x = np.linspace(-1, 1, 100)[:, None]
    y = np.sin(2 * np.pi * x[:, 0])
    options = {"solver": "lbfgs", "alpha": 1e-5, "tol": 0, "random_state": 0}
    warm = MLPLossRegressor(max_iter=1, warm_start=True, **options)
    for _ in range(300):
        warm.fit(x, y)
    long = MLPLossRegressor(max_iter=300, **options).fit(x, y)
    assert warm.score(x, y) > long.score(x, y) - 0.005
