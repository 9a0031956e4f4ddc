"""What a shard computes by a short cut, against the plain way."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_losses import LinearLossClassifier
from sklearn_losses._linear import shard as shard_module
from sklearn_losses._linear.shard import HessianRequest
from sklearn_losses._linear.training import parts_of

from .problems import as_solvers_see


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


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(seed=st.integers(0, 1000), updates=st.integers(0, 2), weighted=st.booleans())
def test_a_probe_of_the_outputs_that_moved_is_that_of_all(seed, updates, weighted):
    rng = np.random.default_rng(seed)
    X, y, weights = rng.normal(size=(600, 3)), np.arange(600) % 8, rng.random(600) ** weighted
    problem = as_solvers_see("hinge", X, y, weights, rng.normal(size=(600, 8)))[2]
    (start, direction), smoothing = rng.normal(size=(2, *problem.shape)), rng.uniform(0.1, 1, 8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shard_module, "MANY_SCORES", 0)
        patch.setattr(shard_module, "CACHED_SCORES", 1)
        searching, fresh = shards = [problem.shards().local for _ in range(2)]
        for shard in shards:
            shard.evaluate(start)
            for update in range(updates):
                shard.smooth(smoothing, take_slopes=update > 0)
                shard.evaluate(None)
        searching.probe(steps := np.ones(8), direction)
        for count in 4, 2, 1, 0:
            steps[rng.choice(8, count, replace=False)] = rng.random(count)
            earlier = searching.state.slopes, searching.state.probe.scores
            copies = [array.copy() for array in earlier]
            np.testing.assert_allclose(searching.probe(steps), fresh.probe(steps, direction))
            np.testing.assert_array_equal(earlier, copies)  # a cluster may run a task again
        np.testing.assert_allclose(searching.advance(), fresh.advance(), atol=1e-14)
        np.testing.assert_array_equal(searching.state.scores, fresh.state.scores)
