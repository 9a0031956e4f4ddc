"""The order in which rows are visited."""

from collections import Counter
from itertools import permutations

import numpy as np
from scipy.stats import chisquare

from sklearn_losses._linear.solvers.stochastic.rows import shuffled


def test_every_order_is_equally_likely():
    rng, rows = np.random.default_rng(0), np.array([3, 5, 7, 9])
    counts = Counter(tuple(shuffled(rows, rng).tolist()) for _ in range(4800))
    assert set(counts) == set(permutations([3, 5, 7, 9]))
    assert chisquare(list(counts.values())).pvalue > 0.01
    assert rows.tolist() == [3, 5, 7, 9]
