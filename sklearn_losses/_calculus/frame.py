"""Where the scores of a loss of (y, score) lie, and how large the loss is there.

The score need not be in y's unit: under Poisson's loss it is a logarithm. So both are read from
the formula, at a few targets that stand for all of y.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._typing import Array
from .rounding import ROUNDING

Value = Callable[[Array, Array], Array]  # of targets and scores of one shape

# The M-quantile of level q (Breckling and Chambers, 1988) is the constant score at which positive
# slopes make up a share q of sum(|slope|). Under absolute error it is a quantile of y, and under
# squared error an expectile. The scores' unit is half the distance between the outer two.
LEVELS = np.array([[0.19997], [0.50003], [0.80003]])  # off the round shares, where weights tie
_LOG_SCORES = np.sinh(np.linspace(-6.5, 6.5, 53) + 0.0123)  # logarithms and log-odds lie here


class Probes(NamedTuple):
    """A few rising targets, with weights that sum to 1."""

    targets: Array
    weights: Array


class Frame(NamedTuple):
    """The best constant score; the scores' unit; and the mean loss's second difference over that
    unit, which is unit^2 times its curvature."""

    middle: float = 0.0
    unit: float = 1.0
    height: float = 1.0


def height_for(rise: float) -> float:
    """What a classifier's loss is divided by, if it changes this much over ordinary scores. Every
    tolerance assumes a loss of order 1, and one that is so already is left as it is."""
    return rise if 0 < rise < 0.1 or 10 < rise < np.inf else 1.0


def on_grid(value: Value, targets: Array, scores: Array) -> Array:
    """The loss of each target at each score, along the last axis."""
    shape = np.broadcast(targets[:, None], scores).shape
    y, at = np.empty((2, *shape))
    y[:], at[:] = targets[:, None], scores
    return value(y.reshape(-1, shape[-1]), at.reshape(-1, shape[-1])).reshape(shape)


@np.errstate(all="ignore")  # a steep loss is infinite at the far scores
def find_frame(value: Value, probes: Probes, y_scale: float) -> Frame:
    """`y_scale` is the robust scale of y, which is a first guess at where to look."""
    targets = probes.targets
    outside = y_scale * 4.0 ** np.arange(4)
    grid = np.concatenate([_LOG_SCORES, targets, targets[0] - outside, targets[-1] + outside])
    grid = np.sort(grid)
    grid = grid[np.append(True, np.diff(grid) > 1e-9 * np.abs(grid[1:]))]
    grids, middle, unit = grid[None], 0.0, 1.0
    steps = np.arange(33) / 32
    for _ in range(9):  # each narrows a bracket 16 times; more would reach the values' rounding
        if (found := _m_quantiles(value, probes, grids)) is None:
            break  # the best constant is infinite, as for counts that are all zero
        lows, (lower, middle, upper), highs = found
        if (highs - lows).max() < 1e-3 * (upper - lower):  # near enough to interpolate
            unit = (upper - lower) / 2
            break
        # Most targets may sit on one kink, so that the three never part.
        unit = y_scale if targets[0] - y_scale <= middle <= targets[-1] + y_scale else 1.0
        grids = lows[:, None] + (highs - lows)[:, None] * steps
    return Frame(float(middle), float(unit), _second_difference(value, probes, middle, unit))


def _second_difference(value: Value, probes: Probes, middle: float, unit: float) -> float:
    means = probes.weights @ on_grid(value, probes.targets, middle + unit * np.array([-1, 0, 1]))
    height = float(abs(means[0] - 2 * means[1] + means[2]))
    return height if ROUNDING * abs(means[1]) < height < np.inf else 1.0


def _m_quantiles(value: Value, probes: Probes, grids: Array) -> tuple[Array, Array, Array] | None:
    """For each of LEVELS: a bracket's low end, the M-quantile interpolated in it, and its high
    end. Of several M-quantiles, it takes the one nearest to the least loss."""
    values = on_grid(value, probes.targets, grids[:, None])
    slopes = (values[..., 1:] - values[..., :-1]) / (grids[:, 1:] - grids[:, :-1])[:, None]
    excess = probes.weights @ np.maximum(slopes, 0) - LEVELS * (probes.weights @ np.abs(slopes))
    crosses = (excess[:, :-1] <= 0) & (excess[:, 1:] > 0)
    if not crosses.any(axis=1).all():
        return None
    means = probes.weights @ values
    best = np.where(np.isnan(means), np.inf, means).argmin(axis=1)[:, None]
    at = np.where(crosses, np.abs(np.arange(crosses.shape[1]) + 1 - best), np.inf).argmin(axis=1)
    each = np.arange(len(LEVELS))
    low, centre, high = (grids[each % len(grids), at + i] for i in range(3))
    below, above = excess[each, at], excess[each, at + 1]
    return low, (low + centre + (high - low) * below / (below - above)) / 2, high
