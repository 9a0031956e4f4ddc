"""Preconditioned L-BFGS (Nocedal and Wright, algorithm 7.4), for independent blocks at once.

With a Hessian renewed at every iteration it is Newton's method. Kinks are smoothed by the
objective; this loop decides when to smooth them less, or more.
"""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from .._objective.batch import Objective
from .._typing import Array
from .line_search import line_search
from .result import Monitor, Result, Status

MEMORY = 10
INNER = 0.15  # multipliers move once that gains far more than what is left at the present ones
Pair = tuple[Array, Array, Array]  # step, change in gradient, 1 / their product


def minimise(objective: Objective, tol: float, max_iter: int, monitor: Monitor | None) -> Result:
    """Stop when the distance from the optimum is below `tol`, relative to the objective.

    That distance is the `gap` that smoothing hides, plus what is `remaining` of the smoothed
    objective: by a duality bound where that is small, and otherwise by Newton's decrement.
    """
    pairs: deque[Pair] = deque(maxlen=MEMORY)
    curve: list[float] = []
    gains: list[float] = []  # what each iteration at the present smoothing has gained
    true, promised, stuck = objective.true_value(), np.inf, 0
    status = Status.EXHAUSTED
    while math.isfinite(true):
        value, size = float(objective.values.sum()), max(abs(true), objective.floor)
        target, gap = tol * size, true - value
        remaining, tighten = objective.bound() if gains else np.inf, False
        if gains and gap > target and objective.foreseen and objective.scaled:
            # Ask the preconditioner in hand, as a new one would not outlive the smoothing.
            tighten = _descent(objective, pairs)[2] <= INNER * objective.shift / 2
        if not tighten and (remaining + gap > target or not tol):
            if objective.renew() and objective.scaled:
                pairs.clear()
            direction, slopes, decrement = _descent(objective, pairs)
            guess = max(decrement, _recent(gains, objective))
            # Near a perfect fit, rows about to lose their curvature hide most of what is left.
            doubt = 1.0 if stuck else max(1.0, 1e5 * objective.floor / (size + 1e-300))
            near = 2 * doubt * decrement + gap <= target >= min(promised, guess)
            if not objective.has_hessian:
                remaining = min(remaining, guess, 100 * decrement if stuck > 2 else np.inf)
            elif stuck or (
                near and not objective.cheaper_to_iterate(remaining / (target + 1e-300))
            ):
                # Only a present Hessian can tell: rows may have lost the curvature they had.
                if objective.smoothing or not objective.newton:
                    pairs.clear()
                    objective.renew(target)
                    direction, slopes, decrement = _descent(objective, pairs)
                remaining = min(remaining, 4 * doubt * decrement)
            solved = stuck > 0 or min(remaining, guess) <= INNER * objective.shift
            tighten = gap > target / 2 and bool(gains) and solved
        if tol and not tighten and remaining + gap <= target:
            if objective.penalty.l1 is None or objective.solution_value() - value <= target:
                status = Status.CONVERGED
                break
            tighten = True  # setting small weights to zero would cost too much
        if len(curve) == max_iter:
            break
        loosened = bool(gains) and objective.loosen()
        if tighten and not loosened:
            objective.tighten()
        if tighten or loosened:  # the objective has changed
            pairs.clear()
            gains, promised, stuck, true = [], np.inf, 0, objective.true_value()
            continue
        if tol and stuck > 2:  # a network's minimum can lie on a kink of its activations
            status = Status.STALLED if objective.convex else Status.CONVERGED
            break

        gradient, promised = objective.gradient, decrement
        first = 1.0 if pairs or objective.scaled else min(1.0, (2 * decrement + 1e-300) ** -0.5)
        steps = line_search(objective, direction, slopes, first)
        objective.advance(steps)
        _remember(pairs, steps[:, None] * direction, objective.gradient - gradient)
        gains.append(value - float(objective.values.sum()))
        stuck = stuck + 1 if gains[-1] <= 1e-15 * abs(value) else 0
        if stuck:
            pairs.clear()
        true = objective.true_value()
        curve.append(true)
        if monitor and monitor(objective.solution):
            status = Status.STOPPED
            break
    return Result(objective.solution(), status, curve or [true])


def _recent(gains: list[float], objective: Objective) -> float:
    """What the last iterations gained: a guess at what is left, where no Hessian tells."""
    if objective.newton:
        return 0.0 if gains else np.inf
    window = 2 if objective.scaled else max(10, len(gains) // 3)
    return sum(gains[-window:]) if len(gains) >= window else np.inf


def _remember(pairs: deque[Pair], step: Array, change: Array) -> None:
    product = np.vecdot(step, change)
    pairs.append((step, change, (product > 1e-290) / np.maximum(product, 1e-290)))


def _descent(objective: Objective, pairs: deque[Pair]) -> tuple[Array, Array, float]:
    """The two-loop recursion: a direction, each block's slope along it, and the gain expected."""
    direction, shares = -objective.gradient, []
    for step, change, inverse in reversed(pairs):
        shares.append(inverse * np.vecdot(step, direction))
        direction -= shares[-1][:, None] * change
    direction = objective.precondition(direction)
    if pairs and not objective.scaled:  # rescaling a Hessian would hide how much is left
        _, change, inverse = pairs[-1]
        stiffness = inverse * np.vecdot(change, objective.precondition(change))
        direction /= np.where(stiffness > 0, stiffness, 1)[:, None]
    for (step, change, inverse), share in zip(pairs, reversed(shares)):
        direction += (share - inverse * np.vecdot(change, direction))[:, None] * step
    slopes = np.vecdot(objective.gradient, direction)
    return direction, slopes, abs(float(slopes.sum())) / 2
