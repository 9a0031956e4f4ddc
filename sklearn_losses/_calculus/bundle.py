"""Tangents of a convex loss of several scores that has kinks, where no formula gives its prox.

A loss lies above each of its tangents, and so above any mixture of them. For each row, a bundle
method (Kiwiel, 1990) finds the mixture that touches the loss at the p that minimises

    loss(p) - tilt * p + |p - start|^2 / (2 * step).

It minimises that with the highest of a few tangents in the place of the loss, and then adds the
tangent at the result. A loss that is made of flat pieces takes about one round for each piece that
meets at p. Whenever it stops, the mixture is a true bound below the loss.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._typing import Array

# From the numbers of some rows, and scores for each: the values, or a slope for each score.
OfRows = Callable[[Array, Array], Array]

ACCURACY = 1e-9  # of the values, relative to the scores' size
ROUNDS, ROUNDS_PER_SCORE = 20, 4  # at most: a curved piece is only ever approached
# Of numerical differences, relative to the scores' size: the wider, the more digits they have.
NARROWEST, WIDEST = 1e-8, 1e-6
ASIDE = 100  # widths from the point, which is often on a kink, at which they are taken
KINK = 1e-3  # a change in slope across a difference that no smooth piece would bring
GROWTH, LONGEST_STEP = 30.0, 1e8  # of the step, in search of a given slope
RIDGE = 1e-13  # lets a mixture hold tangents whose slopes are not independent


class Tangent(NamedTuple):
    """For each row, the plane heights + slopes * (p - start), which lies below the loss."""

    heights: Array
    slopes: Array
    held: Array  # for each score, the share of a change in it that the kinks at p would undo


def find_tangent(
    value: OfRows,
    derivative: OfRows | None,
    starts: Array,
    step: float,
    tilts: Array | None = None,
    within: float = np.inf,
) -> Tangent:
    """The step grows until each row's slopes are `within` this much of its `tilts`, if they can."""
    n, k = starts.shape
    starts = starts.astype(float, copy=False)
    tilts = np.zeros((n, k)) if tilts is None else tilts
    found = Tangent(np.full(n, -np.inf), np.zeros((n, k)), np.zeros((n, k)))
    rows, steps, points = np.arange(n), np.full(n, step), starts
    # Each row's tangents: their heights at the start, slopes less the tilt, and shares in the mix.
    heights, slopes, shares = np.zeros((n, 0)), np.zeros((n, 0, k)), np.zeros((n, 0))
    excess = np.full(n, np.inf)  # of the loss over the mixture, at the points
    for turn in range(n_rounds := ROUNDS + ROUNDS_PER_SCORE * k):
        if derivative:
            near, values, new = points, value(rows, points), derivative(rows, points)
        else:
            near, values, new = _tangent_near(value, rows, points, excess, turn)
        height = values + np.vecdot(new, starts[rows] - near)
        heights = np.column_stack([heights, height])
        slopes = np.concatenate([slopes, (new - tilts[rows])[:, None]], axis=1)
        shares = np.column_stack([shares, np.full(len(rows), float(turn == 0))])
        if turn:
            heights, slopes, shares = _best_mixture(heights, slopes, shares, steps)

        height, misses = np.vecdot(shares, heights), _mixed(shares, slopes)
        moves, slope = -steps[:, None] * misses, misses + tilts[rows]
        points = starts[rows] + moves
        excess = value(rows, points) - height - np.vecdot(slope, moves)
        solved = ~(excess > ACCURACY * (1 + np.abs(points).max(axis=1)))
        # A longer step comes nearer to the tilt. It need not wait for more than half of the gain.
        further = (np.abs(misses).max(axis=1) > within) & (steps < LONGEST_STEP)
        further &= solved | (excess < -np.vecdot(misses, moves)) | (2 * turn > n_rounds)
        done = (solved & ~further) | (turn == n_rounds - 1)
        found.heights[rows[done]], found.slopes[rows[done]] = height[done], slope[done]
        found.held[rows[done]] = _held(shares[done], slopes[done])
        if done.all():
            break
        steps = np.where(further, GROWTH * steps, steps)
        excess[further] = np.inf
        state = rows, steps, points, excess, heights, slopes, shares
        rows, steps, points, excess, heights, slopes, shares = (part[~done] for part in state)
    return found


def _mixed(shares: Array, slopes: Array) -> Array:
    return np.einsum("nm,nmk->nk", shares, slopes)


def _tangent_near(
    value: OfRows, rows: Array, points: Array, excess: Array, turn: int
) -> tuple[Array, Array, Array]:
    """Points beside these at which the loss is smooth, and the values and slopes there. They are
    near enough for their tangents to make up most of the `excess`.

    Differences that straddle a kink make no tangent. Every true slope lies between the backward
    and the forward difference, so it is enough that those two agree.
    """
    k, sizes = points.shape[1], 1 + np.abs(points).max(axis=1)
    widths = np.clip(excess / (10 * ASIDE), NARROWEST * sizes, WIDEST * sizes)
    near, values, slopes = points.copy(), np.empty(len(rows)), np.empty(points.shape)
    left = np.arange(len(rows))
    for attempt in range(1, ROUNDS):
        aside = np.sin((np.arange(k) + 1.0 + k * (turn + 7 * attempt)) ** 2)
        own, width = rows[left], widths[left]
        near[left] = moved = points[left] + (ASIDE * attempt) * width[:, None] * aside
        values[left] = middle = value(own, moved)
        sides = np.empty((2, k, len(left)))
        for j, column in enumerate(moved.T.copy()):
            for side, sign in enumerate((-1, 1)):
                moved[:, j] = column + sign * width
                sides[side, j] = (value(own, moved) - middle) / (moved[:, j] - column)
            moved[:, j] = column
        slopes[left] = sides.mean(axis=0).T
        jumps = (sides[1] - sides[0]).max(axis=0)
        if not len(left := left[jumps > KINK * (1 + np.abs(sides[0]).max(axis=0))]):
            break
    return near, values, slopes


def _best_mixture(
    heights: Array, slopes: Array, shares: Array, steps: Array
) -> tuple[Array, Array, Array]:
    """The tangents that are left, and their shares, once the last one has joined the mixture.

    The shares maximise heights * shares - step * |slopes' shares|^2 / 2 and sum to 1. As in Wolfe's
    method (1976), go towards the best shares of any sign until one reaches zero, drop it, and
    repeat.
    """
    n, m = shares.shape
    used, left = shares > 0, np.arange(n)
    used[:, -1] = True
    for _ in range(m):
        own, use = shares[left], used[left]
        mixed = _mixed(own, slopes[left])
        spread = (slopes[left] - mixed[:, None]) * use[:, :, None]
        gains = heights[left] - np.vecdot(own, heights[left])[:, None]
        gains = gains * use / steps[left, None] - np.vecdot(spread, mixed[:, None])
        system = np.zeros((len(left), m + 1, m + 1))
        system[:, :m, :m] = gram = spread @ spread.swapaxes(1, 2)
        ridge = RIDGE * (1 + np.trace(gram, axis1=1, axis2=2))
        system[:, range(m), range(m)] += np.where(use, ridge[:, None], 1)
        system[:, m, :m] = system[:, :m, m] = use
        right = np.column_stack([gains, np.zeros(len(left))])
        change = np.linalg.solve(system, right[:, :, None])[:, :m, 0] * use
        room = np.divide(own, -change, np.full(own.shape, np.inf), where=change < 0)
        length = np.minimum(room.min(axis=1, keepdims=True), 1)
        used[left] = use = use & (room > length)
        own = np.maximum(own + length * change, 0) * use
        shares[left] = own / own.sum(axis=1, keepdims=True)
        if not len(left := left[length[:, 0] < 1]):
            break
    kept = np.arange(n)[:, None], np.argsort(-shares)[:, : np.count_nonzero(shares, axis=1).max()]
    return heights[kept], slopes[kept], shares[kept]


def _held(shares: Array, slopes: Array) -> Array:
    """The diagonal of the projection on the directions in which the mixed tangents differ."""
    spread = (slopes - _mixed(shares, slopes)[:, None]) * (shares > 0)[:, :, None]
    gram = spread @ spread.swapaxes(1, 2) + KINK * np.eye(shares.shape[1])
    return (spread * np.linalg.solve(gram, spread)).sum(axis=1)
