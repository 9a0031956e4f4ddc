"""Where each score and constant of a `MultiScoreLoss` starts, and the unit that it varies in.

One may be in y's unit, the next a logarithm and the third a log-odds, and the loss does not say
which. So both are read from its mean over a few rows that stand for all of y, with every argument
the same in each row.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize

from .._typing import Array
from .frame import Frame, Probes, find_frame
from .rounding import ROUNDING

# A gain that is not worth a move, as a share of the loss's height or of the gain so far. A walk
# along a loss that levels off then ends while its formula still has digits.
NEGLIGIBLE = 0.01
OFF_THE_FLAT = 0.1  # of the height: how much the start pays to be where the loss has a slope
MOST_MOVES = 200  # each takes a spread about 10 times nearer, and y is below 1e150


class JointFrame(NamedTuple):
    """As a `Frame`, with a middle and a unit for each score and constant. The mean loss rises by
    about height / 2 over one unit of any of them."""

    middles: Array
    units: Array
    height: float
    levels_off: Array | bool = False  # for each, whether the loss hardly rises to one side


class MeanLoss:
    """`value` takes rows of y, and as many rows of scores and constants. `probes` are rows of y."""

    def __init__(
        self, value: Callable[[Array, Array], Array], probes: Probes, y_scale: float
    ) -> None:
        self.value, self.probes, self.y_scale = value, probes, y_scale
        # They suit an argument in y's unit, and one with none.
        least, most = np.log2(sorted([1.0, y_scale]))
        self.steps = 2.0 ** np.arange(least - 6, most + 8, 0.5)

    def at(self, points: Array) -> Array:
        """For each row of `points`. It is infinite where the loss is not defined."""
        y, weights = self.probes
        values = self.value(np.tile(y, (len(points), 1)), points.repeat(len(y), axis=0))
        means = values.reshape(len(points), -1) @ weights
        return np.where(np.isfinite(means), means, np.inf)

    def along(self, point: Array, j: int, moves: Array) -> Array:
        return self.at(point + moves[:, None] * (np.arange(len(point)) == j))

    def first_frame(self, point: Array) -> Frame:
        """That of the first score, with the other arguments held."""
        y, weights = self.probes

        def value(_: Array, scores: Array) -> Array:
            points = np.tile(point, (scores.size, 1))
            points[:, 0] = scores.ravel()
            rows = (np.arange(len(scores)) % len(y)).repeat(scores.shape[1])
            return self.value(y[rows], points).reshape(scores.shape)

        return find_frame(value, Probes(y[:, 0], weights), self.y_scale)

    def descent(self, point: Array, j: int, side: int) -> tuple[float, int, float]:
        """The gain, j and the move, of a walk along argument j until the loss levels off."""
        moves = side * np.append(0, self.steps)
        values = self.along(point, j, moves)
        gains = values[0] - values
        levelled = ~(np.diff(gains) >= NEGLIGIBLE * gains[:-1] - ROUNDING * abs(values[0]))
        end = levelled.argmax() if levelled.any() else -1
        return gains[end], j, moves[end]

    def reach(self, point: Array, j: int, side: int, rise: float) -> float:
        """How far argument j can move to this side before the loss has risen by `rise`."""
        moves = np.append(0, self.steps)
        values = self.along(point, j, side * moves)
        if not (end := (values > values[0] + rise).argmax()):
            return np.inf

        def excess(move: float) -> float:
            return min(self.along(point, j, np.array([side * move]))[0] - values[0] - rise, rise)

        reach = brentq(excess, moves[end - 1], moves[end], xtol=1e-8 * moves[end])
        # Far from zero, a sudden rise after a level stretch is the formula's overflow or rounding.
        level = excess(reach / 2) < (NEGLIGIBLE - 1) * rise
        return np.inf if level and side * point[j] > 0 else reach


@np.errstate(all="ignore")  # the loss overflows far from its best arguments
def find_joint_frame(mean: MeanLoss, guesses: Array) -> JointFrame | None:
    """From the best of the `guesses`; None if the loss is finite at none of them."""
    if not np.isfinite(values := mean.at(guesses)).any():
        return None
    point = _near_minimum(mean, guesses[values.argmin()].copy())
    frame, reaches = _reaches(mean, point)
    # A close minimum makes the frame, and so the default alpha, follow y's unit exactly.
    basis = np.diag(reaches.min(axis=1))[np.isfinite(reaches).all(axis=1)]
    origin = mean.at(point[None])[0]

    def rise(moves: Array) -> float:
        return (mean.at((point + moves @ basis)[None])[0] - origin) / frame.height

    if (found := minimize(rise, np.zeros(len(basis)), jac="3-point")).fun < 0:
        point = point + found.x @ basis
    # The best value may be infinite for y alone and yet finite given X, as the degrees of freedom
    # of Student's t may. So such an argument starts where the loss has a slope to bring it back.
    levels_off = np.isinf(reaches.max(axis=1))
    for j, side in np.argwhere(np.isfinite(reaches) & levels_off[:, None]):
        if np.isfinite(move := mean.reach(point, j, 2 * side - 1, OFF_THE_FLAT * frame.height)):
            point[j] += (2 * side - 1) * move
    frame, reaches = _reaches(mean, point)
    units = reaches.min(axis=1)
    return JointFrame(point, np.where(np.isfinite(units), units, 1.0), frame.height, levels_off)


def _near_minimum(mean: MeanLoss, point: Array) -> Array:
    """By greedy coordinate descent. A spread that is far out gains most, and so moves first: before
    a shape that could only make up for it."""
    others = [(j, side) for j in range(1, len(point)) for side in (-1, 1)]
    for _ in range(MOST_MOVES):
        frame = mean.first_frame(point)
        move = frame.middle - point[0]
        first = np.subtract(*mean.along(point, 0, np.array([0, move]))), 0, move
        gain, j, move = max([first, *(mean.descent(point, *way) for way in others)])
        if not gain > NEGLIGIBLE * frame.height:
            break
        point[j] += move
    return point


def _reaches(mean: MeanLoss, point: Array) -> tuple[Frame, Array]:
    """The first score's frame, and each argument's unit as it is to either side."""
    frame = mean.first_frame(point)
    others = [
        [mean.reach(point, j, side, frame.height / 2) for side in (-1, 1)]
        for j in range(1, len(point))
    ]
    return frame, np.array([[frame.unit] * 2, *others])
