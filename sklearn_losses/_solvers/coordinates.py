"""Proximal Newton steps by coordinate descent, for an L1 penalty on many columns.

Each step touches only the columns that have a weight or most want one (Yuan, Ho and Lin, 2012).
A kink in the loss is smoothed as it is for L-BFGS; the penalty's is not.
"""

from __future__ import annotations

import math

import numpy as np

from .._objective.penalty import Penalty
from .._objective.shards import LinearShard
from .._runtime import in_threads
from .._typing import Array
from .result import Monitor, Result, Status


def descend(
    shard: LinearShard,
    penalty: Penalty,
    x: Array,
    tol: float,
    max_iter: int,
    monitor: Monitor | None,
) -> Result:
    floor, kinked = 1e-7 * abs(shard.loss_at(0 * x)), shard.calculus.kinked
    shard.smooth(1.0 if kinked else 0.0)
    loss, gradient = shard.evaluate(x)
    value, caution = loss.sum() + penalty.value(x), 0.1
    curve: list[float] = []
    gains: list[float] = []
    while len(curve) < max_iter and np.isfinite(value):
        direction = _direction(shard, penalty, x, gradient, caution)
        promised = np.vdot(gradient, direction) + penalty.value(x + direction) - penalty.value(x)
        step, unsent = 1.0, [direction]
        while True:
            loss = shard.probe(np.array([step]), *unsent)[0].sum()
            trial, unsent = loss + penalty.value(x + step * direction), []
            if trial <= value + 0.1 * step * promised or not step:
                break
            step = step / 2 if step > 1e-9 else 0.0
        x, gradient = x + step * direction, shard.advance(np.array([step]))
        gains.append(value - trial)
        value, caution = trial, max(caution * (0.5 if step == 1 else 4), 1e-12)
        true_loss, shift = shard.unsmoothed() if kinked else (loss, 0.0)
        curve.append(true := value + true_loss - loss)
        if monitor and monitor(x.copy):
            return Result(x, Status.STOPPED, curve)
        target, remaining = tol * max(abs(true), floor), _remaining(gains, step)
        close = bool(tol) and remaining + true - value <= target / (1 + kinked)
        # Small gains can also mean a crawl. The duality gap tells, though it is about the square
        # root of the true distance.
        if close and _gap(shard, penalty, x, gradient, true) <= target / math.sqrt(tol):
            return Result(x, Status.CONVERGED, curve)
        if tol and len(gains) > 3 and max(gains[-3:]) <= 1e-14 * abs(value):
            return Result(x, Status.STALLED, curve)
        solved = remaining <= max(0.3 * shift, 0.02 * target)
        if kinked and (close or true - value > target / 4) and solved:
            shard.tighten(max(0.7 * shard.smoothing, 1e-3))
            loss, gradient = shard.evaluate(None)
            value, gains = loss.sum() + penalty.value(x), []
    return Result(x, Status.EXHAUSTED, curve or [value])


def _remaining(gains: list[float], step: float) -> float:
    """The sum of the gains to come, if they go on shrinking as they last did; and a margin."""
    if len(gains) < 2 or gains[-1] <= 0:
        return np.inf if gains[-1] > 0 else 0.0
    ratio = min(gains[-1] / gains[-2], 0.98) if gains[-2] > 0 and step == 1 else 0.98
    return gains[-1] * max(3 * ratio / (1 - ratio), 0.5)


def _gap(shard: LinearShard, penalty: Penalty, x: Array, gradient: Array, value: float) -> float:
    """How far `value` is above a lower bound: the loss's tangent plus the penalty, at its minimum.

    Under L1 alone there is one only once the slopes are shrunk to what the penalty can hold.
    """
    if not shard.calculus.convex:
        return 0.0
    slopes, l2 = gradient[:, :-1], penalty.l2[:-1]
    l1 = 0 * l2 if penalty.l1 is None else penalty.l1[:-1]
    urges = np.abs(slopes) / (l1 + 1e-300)
    shrunk = 1 / urges.max(axis=None if shard.calculus.coupled else 1, initial=1)
    bounds = []
    for share in [shrunk, 1.0][: 1 + l2.any()]:
        shares = np.broadcast_to(share, len(x))
        excess = np.maximum(shares[:, None] * np.abs(slopes) - (1 + 1e-12) * l1, 0)
        change = np.vecdot(slopes, x[:, :-1]) + np.abs(gradient[:, -1])
        bounds.append(
            shard.tangent(shares) - shares @ change - (excess**2 / (2 * l2 + 1e-300)).sum()
        )
    return float(value - max(bounds))


def _direction(
    shard: LinearShard, penalty: Penalty, x: Array, gradient: Array, caution: float
) -> Array:
    """The step to the minimum of the quadratic model, each output on its own."""
    from .._data.kernels import csr_parts
    from . import coordinate_kernels

    model, scaler = shard.model, shard.model.scaler
    l1 = np.zeros(len(scaler.factor)) if penalty.l1 is None else penalty.l1[:-1]
    wanted, chosen = np.abs(gradient[:, :-1]) - l1, x[:, :-1] != 0
    for own, urge in zip(chosen, wanted):
        new, room = np.flatnonzero((urge > 0) & ~own), max(int(own.sum()), 256)
        own[new[np.argpartition(-urge[new], room)[:room]] if len(new) > room else new] = True
    union = np.flatnonzero(chosen.any(axis=0))
    block, centre = shard.samples.matrix.columns(union, scaler.centre[union])
    parts, factor = csr_parts(block), scaler.factor[union]
    curvature = shard.curvatures(np.array([caution]))
    direction = np.zeros(x.shape)

    def solve(k: int) -> None:
        # The kernel works on raw columns, uncentred.
        own = curvature[:, k] + 1e-9 * shard.samples.weights
        table = np.zeros((len(union), 6))
        table[:, 0] = start = x[k, union] * factor
        table[:, 1] = gradient[k, union] / factor + centre * gradient[k, -1]
        table[:, 2], table[:, 3] = l1[union] / factor, penalty.l2[union] / factor**2
        order, freedom = np.flatnonzero(chosen[k, union]), model.constant / own.sum()
        bias = coordinate_kernels.descend(
            *parts, order, own, table, gradient[k, -1], freedom, 2**28
        )
        direction[k, union] = table[:, 0] / factor - x[k, union]
        direction[k, -1] = bias + np.einsum("i,i", table[:, 0] - start, centre)

    in_threads(solve, range(len(x)))
    return direction
