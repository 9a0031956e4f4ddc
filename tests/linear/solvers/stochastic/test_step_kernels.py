"""The compiled formulas of one step equal those in NumPy, in the dense loop and the sparse one."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit, softmax

from sklearn_losses._calculus.ramps import UNBOUNDED, Ramp, Ramps
from sklearn_losses._data.kernels import csr_parts, read_only
from sklearn_losses._linear.elastic_net import ElasticNet
from sklearn_losses._linear.solvers.stochastic import row_kernels, step_kernels
from sklearn_losses._linear.solvers.stochastic.row_kernels import Batch, Centring
from sklearn_losses._linear.solvers.stochastic.rows import prox_of
from sklearn_losses._linear.solvers.stochastic.step_kernels import RowLoss

D = 3
HINGE, SQUARED_HINGE = [Ramp(1, 0, -1, 0, 0)], [Ramp(1, 0.5, -UNBOUNDED, 0, 0)]
EPSILON_INSENSITIVE = [Ramp(-0.3, 0, -1, 0, 0), Ramp(0.3, 0, 0, 1, 0)]
THREE_SLOPES = [Ramp(-1, 0.2, -1, 0, -0.5), Ramp(1, 0, -0.5, 0, 0)]

both_loops = pytest.mark.parametrize("sparse", [False, True])
examples = settings(derandomize=True, deadline=None, max_examples=20, database=None)
draws = given(seed=st.integers(0, 1000), k=st.integers(1, 20), step=st.floats(1e-3, 1e3))


def after_one_row(sparse, loss, targets, scores, step, params, penalty):
    """The row is (1, 0, 0), with no intercept."""
    X, batch = np.eye(1, D), Batch(np.arange(1), np.array([step]), targets[None], scores[None] + 0)
    if sparse:
        rows, own = row_kernels.SparseRows(*csr_parts(sp.csr_array(X)), 0.0), params.T.copy()
        centring = Centring(np.zeros(D), np.zeros(1))
        row_kernels.sgd_sparse(rows, centring, batch, loss, own, prox_of(penalty))
        return own.T
    rows, own = row_kernels.DenseRows(read_only(X), np.zeros(D), np.ones(D), 0.0), params.copy()
    row_kernels.sweep_dense(rows, batch, loss, own, prox_of(penalty), None)
    return own


def slopes_of_a_step(sparse, loss, targets, scores, step):
    start, none = np.zeros((len(scores), D + 1)), ElasticNet(np.zeros(D + 1))
    return -after_one_row(sparse, loss, targets, scores, step, start, none)[:, 0] / step


@both_loops
@pytest.mark.parametrize("parts", [HINGE, SQUARED_HINGE, EPSILON_INSENSITIVE, THREE_SLOPES])
@examples
@draws
def test_ramps_follow_their_envelope(sparse, parts, seed, k, step):
    rng, ramps = np.random.default_rng(seed), Ramps(tuple(parts), 0.0)
    scores, values, signs = *rng.normal(0, 2, (2, k)), rng.choice([-1.0, 1.0], k)
    margin = RowLoss(ramps=np.array(parts, float))
    expected = signs * ramps.envelope(signs * scores, step)[1]
    assert slopes_of_a_step(sparse, margin, signs, scores, step) == pytest.approx(expected)
    residual = margin._replace(residual=True)
    expected = -ramps.envelope(values - scores, step)[1]
    assert slopes_of_a_step(sparse, residual, values, scores, step) == pytest.approx(expected)


@both_loops
@examples
@draws
def test_a_table_gives_the_slope_where_the_step_ends(sparse, seed, k, step):
    knots, scores = np.linspace(-30, 30, 6001), np.random.default_rng(seed).normal(0, 2, k)
    loss = RowLoss(table=np.column_stack([knots, -expit(-knots)]))
    expected = [brentq(lambda s, m: s + expit(step * s - m), -1, 0, (m,)) for m in scores]
    found = slopes_of_a_step(sparse, loss, np.ones(k), scores, step)
    assert found == pytest.approx(expected, abs=1e-5)


@both_loops
@examples
@draws
def test_the_softmax_takes_a_damped_newton_step(sparse, seed, k, step):
    rng = np.random.default_rng(seed)
    scores, t = rng.normal(0, 2, k + 1), rng.dirichlet(np.ones(k + 1))
    gradient = (p := softmax(scores)) - t
    curvature = gradient @ (np.diag(p) - np.outer(p, p)) @ gradient / (gradient @ gradient)
    expected = gradient / (1 + step * max(curvature, np.abs(gradient).max() / 2))
    loss = RowLoss(rule=step_kernels.SOFTMAX)
    assert slopes_of_a_step(sparse, loss, t, scores, step) == pytest.approx(expected)


@both_loops
@examples
@draws
def test_a_maximum_puts_its_slopes_on_the_classes_that_end_highest(sparse, seed, k, step):
    scores, t = np.random.default_rng(seed).normal(0, 2, k + 1), np.eye(k + 1)[0]
    loss = RowLoss(rule=step_kernels.MAXIMUM)
    slopes = slopes_of_a_step(sparse, loss, np.append(t, 1 - t), scores, step)
    shares, ends = slopes + t, scores - step * slopes + 1 - t
    assert shares.min() > -1e-12 and shares.sum() == pytest.approx(1)
    assert shares @ ends == pytest.approx(ends.max(), abs=1e-8)


@both_loops
@pytest.mark.parametrize("bounded", [False, True])
@examples
@draws
def test_the_proximal_step_is_the_penaltys(sparse, bounded, seed, k, step):
    rng = np.random.default_rng(seed)
    bounds = tuple(np.sort(rng.normal(size=(2, D)), axis=0)) if bounded else None
    penalty = ElasticNet(*rng.random((2, D)) / step, bounds).on_parameters(np.ones(D))
    params, flat = rng.normal(size=(k, D + 1)), RowLoss(rule=step_kernels.GIVEN)
    params = penalty.within_bounds(params)
    found = after_one_row(sparse, flat, np.zeros(k), np.zeros(k), step, params, penalty)
    assert found == pytest.approx(penalty.prox(params, step))
