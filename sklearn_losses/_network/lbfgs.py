"""L-BFGS for a network. The objective is not convex, so nothing proves how far its minimum is."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._optimize.line_search import line_search
from .._optimize.quasi_newton import History
from .._optimize.result import Monitor, Result, Status
from .._optimize.smoothing import Schedule
from .._typing import Array

CURVATURE_CONSTANT = 0.9  # each probe costs a gradient, so any step that gains will do
FIRST_SMOOTHING = 0.5
WINDOW = 10  # iterations, or a third of all if that is more, whose gains stand for what is left
FLOOR = 0.1  # `tol` refers to at least this share of the first objective


class Point(NamedTuple):
    x: Array
    value: float  # with any kink smoothed
    true_value: float
    multiplier_gain: float
    gradient: Array


def minimise(
    evaluate: Callable[[Array], tuple[Array, Array]],
    smooth: Callable[[Array], object] | None,
    l2: Array,
    start: Array,
    history: History,
    tol: float,
    max_iter: int,
    monitor: Monitor | None,
) -> Result:
    """Stop once the last iterations have gained less than `tol`, relative to the objective.

    `evaluate` and `smooth` are those of a `NetworkShard`; a loss with no kink needs no `smooth`.
    `history` is updated in place.
    """

    def point_at(x: Array) -> Point:
        (smoothed, true, gain), gradient = evaluate(x)
        penalty = float(x @ (l2 * x)) / 2
        return Point(x, smoothed + penalty, true + penalty, gain, gradient + l2 * x)

    schedule = Schedule(np.full(1, FIRST_SMOOTHING))
    if smooth:
        smooth(schedule.smoothing)
    point = point_at(start.astype(float))
    floor, status = FLOOR * abs(point.true_value), Status.EXHAUSTED
    curve: list[float] = []
    gains: list[float] = []  # of each iteration at the present multipliers
    while len(curve) < max_iter and math.isfinite(point.true_value):
        before, point = point, _step(point_at, point, history)
        gains.append(before.value - point.value)
        curve.append(point.true_value)
        if monitor and monitor(point.x.copy):
            status = Status.STOPPED
            break
        remaining, hidden = _remaining(gains), point.true_value - point.value
        allowed = tol * max(abs(point.true_value), floor)
        if tol and remaining + hidden <= allowed:
            status = Status.CONVERGED
            break
        if (
            smooth
            and hidden > allowed / 2
            and schedule.update_is_due(remaining, point.multiplier_gain)
        ):
            schedule.advance(np.array([point.multiplier_gain]))
            smooth(schedule.smoothing)
            history.pairs.clear()
            point, gains = point_at(point.x), []
    return Result(point.x, status, curve or [point.true_value])


def _remaining(gains: list[float]) -> float:
    if len(gains) > 2 and max(gains[-3:]) <= 0:  # a minimum can lie on a kink of the activations
        return 0.0
    window = max(WINDOW, len(gains) // 3)
    return sum(gains[-window:]) if len(gains) >= window else math.inf


def _step(point_at: Callable[[Array], Point], start: Point, history: History) -> Point:
    direction = history.direction(start.gradient[None], lambda rhs: rhs, rescale=True)[0]
    slope, end = float(start.gradient @ direction), start

    def probe(steps: Array) -> list[tuple[float, float]]:
        nonlocal end
        end = point_at(start.x + steps[0] * direction)
        return [(float(end.value), float(end.gradient @ direction))]

    first = 1.0 if history.pairs else min(1.0, (abs(slope) + 1e-300) ** -0.5)
    line_search(probe, np.array([start.value]), np.array([slope]), CURVATURE_CONSTANT, first)
    history.remember((end.x - start.x)[None], (end.gradient - start.gradient)[None])
    if not end.value < start.value:
        history.pairs.clear()
    return end
