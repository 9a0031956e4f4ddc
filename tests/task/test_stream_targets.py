"""A stream's centre and scale of y, against NumPy's on all the targets that it has seen."""

import numpy as np
import pytest

from sklearn_losses import LinearLossRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4096, 2))
Y = 10 * X[:, 0] + RNG.normal(size=4096)


def median_deviation(y):
    return np.median(np.abs(y - np.median(y)))


def streamed_scale(y, size, weights=None):
    model, weights = LinearLossRegressor("huber", random_state=0), weights or [1] * len(y)
    for start in range(0, len(y), size):
        rows = slice(start, min(start + size, len(y)))
        model.partial_fit(X[rows], y[rows], weights[rows])
    return model.target_scale_


@pytest.mark.parametrize("size", [4096, 512, 100])
@pytest.mark.parametrize("period", [2, 4, 8])
def test_a_periodic_stream_has_the_scale_of_all_its_targets(period, size):
    y = np.where(np.arange(4096) % period, Y, Y / 100)  # such as a shop's takings on Sundays
    y = y + 30 * (np.arange(4096) % period > 0)
    expected = np.quantile(np.abs(y - np.median(y)), [0.35, 0.65])  # the sample's noise
    assert expected[0] < streamed_scale(y, size) < expected[1]


def test_the_order_within_a_batch_does_not_show():
    assert streamed_scale(np.sort(Y), 4096) == streamed_scale(Y, 4096)
    assert streamed_scale(Y, 4096) == pytest.approx(median_deviation(Y), rel=0.02)


@pytest.mark.parametrize(("n_rows", "size"), [(300, 300), (300, 30), (3000, 100)])
def test_a_weight_counts_as_copies(n_rows, size):
    heavy = np.arange(n_rows) % 3 == 0
    y, weights = np.where(heavy, 100, 1) * Y[:n_rows], np.where(heavy, 50, 1)
    expected = median_deviation(np.repeat(y, weights))
    assert streamed_scale(y, size, weights.tolist()) == pytest.approx(expected, rel=0.25)


def test_a_short_stream_keeps_every_target():
    assert streamed_scale(Y[:400], 200) == pytest.approx(median_deviation(Y[:400]))
