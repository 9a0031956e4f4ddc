"""The kernel of coordinate descent restates the elastic net's prox."""

import numpy as np
import pytest

from sklearn_losses._linear.elastic_net import ElasticNet
from sklearn_losses._linear.solvers.first_order import coordinate_kernels as kernels


def test_on_a_diagonal_matrix_it_takes_the_proximal_step():
    rng, d = np.random.default_rng(0), 200
    (start, slopes), (l1, l2, room, curvature) = rng.normal(size=(2, d)), rng.random((4, d))
    table = np.zeros((d, kernels.FIELDS))
    fields = [kernels.WEIGHT, kernels.SLOPE, kernels.L1, kernels.L2, kernels.LOWER, kernels.UPPER]
    table[:, fields] = np.transpose([start, slopes, l1, l2, room - 1, 2 * room])
    identity = np.ones(d), np.arange(d, dtype=np.uint32), np.arange(d + 1, dtype=np.uint32)
    kernels.descend(*identity, np.arange(d), curvature, table, 0.0, 0.0, 10**6)
    penalty = ElasticNet(l2, l1, (room - 1, 2 * room))
    expected = penalty.prox(start - slopes / curvature, 1 / curvature)
    assert table[:, kernels.WEIGHT] == pytest.approx(expected, abs=1e-7)
