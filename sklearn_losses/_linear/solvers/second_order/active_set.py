"""The minimum of a quadratic under L1 and bounds, by an active-set method.

Weights at a kink or a bound are held there. The others lie on a face where the penalty is smooth,
so one linear solve finds that face's minimum (Nocedal and Wright, section 16.5; Lee, Battle, Raina
and Ng, 2007). Here many weights may join or leave the face at once.
"""

from __future__ import annotations

import numpy as np

from ...._typing import Array
from ...elastic_net import ElasticNet
from ...newton_system import cholesky, solve_factored

MOST_FACES = 50  # every one gains, so the next Newton step can go on from wherever this ends


def minimise_quadratic(hessian: Array, gradient: Array, start: Array, penalty: ElasticNet) -> Array:
    """The x that minimises, with s = x - start and the L2 part's slope counted in `gradient`,

    gradient . s + s' (hessian + l2) s / 2 + l1 . |x|,  within the bounds.
    """
    l1 = penalty.steepness
    lower, upper = penalty.bounds or (-np.inf, np.inf)
    x, slopes = start, gradient
    on_face_minimum = False
    for _ in range(MOST_FACES):
        loss_slopes = slopes - penalty.l2 * x
        violation = loss_slopes + penalty.nearest_subgradient(x, -loss_slopes)
        free = penalty.is_free(x)
        wanting = np.flatnonzero(~free & (violation != 0))
        if on_face_minimum and not len(wanting):
            break
        step = _face_step(hessian, penalty.l2, violation, free, wanting)
        if not violation @ step < 0:
            break
        # The face ends where a weight reaches zero or a bound.
        side = np.where(x != 0, x, step) * (l1 > 0)
        low = np.where(side > 0, np.maximum(lower, 0), lower)
        high = np.where(side < 0, np.minimum(upper, 0), upper)
        moved, on_face_minimum = _projected_search(
            hessian, penalty.l2, violation, x, step, low, high
        )
        x, slopes = moved, slopes + hessian @ (moved - x) + penalty.l2 * (moved - x)
    return x


def _face_step(hessian: Array, l2: Array, slopes: Array, free: Array, released: Array) -> Array:
    """Newton's step for the free weights and those released, less any that it would push back."""
    while True:
        moving, step = np.concatenate([np.flatnonzero(free), released]), np.zeros(len(free))
        if len(moving):
            factor = cholesky(hessian[moving][:, moving], l2[moving])
            step[moving] = -solve_factored(factor, slopes[moving])
        onward = step[released] * slopes[released] < 0
        if onward.all():
            return step
        released = released[onward]


def _projected_search(
    hessian: Array, l2: Array, slopes: Array, x: Array, step: Array, low: Array, high: Array
) -> tuple[Array, bool]:
    """A point on the face that is lower than x, and whether the whole step stayed on it."""
    edges = np.where(step > 0, high, low)
    reaches = np.divide(edges - x, step, np.full(len(x), np.inf), where=step != 0)
    if (first := reaches.min()) >= 1:
        return np.clip(x + step, low, high), True
    # The first edge always gains. A longer step, bent along the edges, may gain more.
    shares = np.array(
        [first, *(share for share in (1, 0.5, 0.25, 0.1, 4 * first) if first < share <= 1)]
    )
    points = np.where(reaches <= shares[:, None], edges, x + shares[:, None] * step)
    moves = points - x
    gains = np.vecdot(moves, slopes + (moves @ hessian + l2 * moves) / 2)
    return np.clip(points[gains.argmin()], low, high), False
