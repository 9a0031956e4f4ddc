"""A strong Wolfe line search that runs for all blocks at once."""

from __future__ import annotations

import math
from collections.abc import Generator

import numpy as np

from .._objective.batch import Objective
from .._typing import Array

Point = tuple[float, float, float]  # step, value, slope


def line_search(objective: Objective, direction: Array, slopes: Array, first: float) -> Array:
    """Find each block's step. The objective's last probe is at those steps."""
    searches = {
        block: _search(value, slope, first, objective.flatness)
        for block, (value, slope) in enumerate(zip(objective.values.tolist(), slopes.tolist()))
    }
    steps = np.array([next(search) for search in searches.values()])
    objective.aim(direction)
    while searches:
        values, rates = (array.tolist() for array in objective.probe(steps))
        for block, search in list(searches.items()):
            try:
                steps[block] = search.send((values[block], rates[block]))
            except StopIteration:
                del searches[block]
    return steps


def _search(
    start: float, slope: float, step: float, flatness: float
) -> Generator[float, tuple[float, float], None]:
    """Yield steps to try, given each one's value and slope. The last one yielded is the result."""
    noise = 1e-14 * abs(start)
    if not -slope > noise * 1e-6:
        yield 0.0
        return
    low: Point = (0.0, start, slope)
    high: Point | None = None
    width = math.inf
    for attempt in range(40):
        value, rate = yield step
        lower = value <= min(start + 1e-4 * step * slope, low[1]) + noise and math.isfinite(rate)
        if lower and (abs(rate) <= -slope * flatness * (1 if attempt < 8 else 4) or -slope < noise):
            return
        previous = low
        if lower and rate < 0:
            low = (step, value, rate)
        else:
            high = (step, value, rate)
        if high is None:
            bend = (rate - previous[2]) / (step - previous[0])
            step = min(max(step - rate / bend if bend > 0 else math.inf, 1.1 * step), 10 * step)
            continue
        slow, width = high[0] - low[0] > 0.7 * width, high[0] - low[0]
        if width * -slope < noise:
            break
        step = low[0] + width * (0.5 if slow else _share(low, high))
    yield low[0]


def _share(low: Point, high: Point) -> float:
    """How far from `low` to `high` the minimum is likely to lie."""
    width = high[0] - low[0]
    down, up, rise = low[2] * width, high[2] * width, high[1] - low[1]
    if not (math.isfinite(rise) and abs(up) < 1e100):
        return 0.01
    bend = rise - down  # of the parabola through both values
    if up > 0 and 0 < bend < (up - down) / 2:
        # The curvature comes late: take a straight stretch, then a parabola, as at a hinge.
        curved = 2 * bend / (up - down)
        share = 1 - curved + curved * down / (down - up)
    elif up > 0 and 0 < bend < up - down:
        share = 2 * (1 - bend / (up - down)) * down / (down - up)  # the same, the other way round
    else:
        share = -down / (2 * bend) if bend > 0 else 0.5
    return min(max(share, 1e-3), 0.99)
