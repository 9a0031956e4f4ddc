"""What a shard computes by a short cut, against the plain way."""

import numpy as np
import pytest

from sklearn_losses import LinearLossClassifier
from sklearn_losses._linear.shard import HessianRequest
from sklearn_losses._linear.training import parts_of


@pytest.mark.parametrize(("n_classes", "n_columns"), [(3, 20), (9, 6), (12, 1)])
def test_the_hessian_of_a_softmax(n_classes, n_columns):
    """These sizes take each way of forming it."""
    rng, model = np.random.default_rng(0), LinearLossClassifier()
    X, y = rng.normal(size=(100, n_columns)), np.arange(100) % n_classes
    task = model._read_task(X, y, rng.random(100))[0]
    ((_, problem),) = parts_of(model._linear_task(task, 1.0))
    shard, params = problem.shards().local, rng.normal(size=problem.shape)
    nudges = 1e-5 * np.eye(params.size).reshape(-1, *params.shape)
    changes = [shard.evaluate(params + e)[1] - shard.evaluate(params - e)[1] for e in nudges]
    shard.evaluate(params)
    (hessian,) = shard.hessians(HessianRequest(joint=True))
    np.testing.assert_allclose(hessian, np.reshape(changes, hessian.shape) / 2e-5, atol=1e-9)
