"""Weighted medians, in memory and over partitions, against the median of repeated values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_losses._data.matrix import Dense
from sklearn_losses._data.median import weighted_medians
from sklearn_losses._data.samples import Samples

VALUES = st.floats(-1e150, 1e150) | st.sampled_from([-0.0, 0.0, 1.0, 1 + 2**-52, -1.0, 5e-324])
ROWS = st.lists(st.tuples(VALUES, VALUES, st.integers(0, 3)), min_size=1, max_size=20)


class Parts(list):
    """Partitions that give nothing but sums, as those on a cluster do."""

    def total(self, function, *args):
        return sum(function(part, *args) for part in self)


def targets(samples):
    return samples.targets, np.broadcast_to(samples.weights[:, None], samples.targets.shape)


@pytest.mark.parametrize("n_parts", [None, 1, 3])
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(rows=ROWS, unit=st.sampled_from([1, 0.1, 1e-9]))
def test_a_weight_counts_as_copies(n_parts, rows, unit):
    values, counts = np.array(rows)[:, :2], np.array(rows)[:, 2].astype(int)
    data = Samples(Dense(values), values, unit * counts)
    if n_parts:
        data = Parts(map(data.take, np.array_split(np.arange(len(rows)), n_parts)))
    expected = np.median(values.repeat(counts, axis=0), axis=0) if counts.any() else [0, 0]
    np.testing.assert_array_equal(weighted_medians(data, targets), expected)


@pytest.mark.parametrize("kind", ["spread", "counts", "halves", "sorted", "one heavy row"])
def test_a_long_column_with_whole_weights_has_the_median_of_its_copies(kind):
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=30_000), rng.integers(0, 4, 30_000)
    if kind == "counts":
        values = rng.poisson(2, 30_000) * 1.0
    elif kind == "halves":
        values, weights = np.repeat([1.0, 5.0], 15_000), np.tile(weights[:15_000], 2)
    elif kind == "sorted":
        values = np.sort(values)
    elif kind == "one heavy row":
        weights[7] = 40_000
    samples = Samples(Dense(values[:, None]), values[:, None], weights / 7)
    found = weighted_medians(samples, lambda own: (own.targets, own.weights[:, None]))
    assert found == [np.median(values.repeat(weights))]
