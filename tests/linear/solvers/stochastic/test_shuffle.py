"""The order in which rows are visited."""

from collections import Counter
from itertools import permutations

import numpy as np
from scipy.stats import chisquare

from sklearn_losses._linear.solvers.stochastic.row_kernels import shuffle


def test_every_order_is_equally_likely():
    orders = np.tile([3, 5, 7, 9], (4800, 1))
    for order, uniforms in zip(orders, np.random.default_rng(0).random(orders.shape)):
        shuffle(order, uniforms)
    counts = Counter(map(tuple, orders.tolist()))
    assert set(counts) == set(permutations([3, 5, 7, 9]))
    assert chisquare(list(counts.values())).pvalue > 0.01
