"""A strong Wolfe line search (Nocedal and Wright, section 3.5) for several blocks at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple

import numpy as np

from .._typing import Array

SUFFICIENT_DECREASE = 1e-4  # Wolfe's first constant
VALUE_NOISE = 1e-14  # values that differ by this share are equal, and only slopes tell them apart
MOST_TRIALS = 60

# From a step for each block to each block's value and derivative there.
Probe = Callable[[Array], Iterable[tuple[float, float]]]


class Trial(NamedTuple):
    step: float
    value: float
    slope: float


def line_search(
    probe: Probe,
    values: Array,
    slopes: Array,
    curvature_constant: float,
    first: float = 1.0,
    longest: float = math.inf,
) -> Array:
    """Each block's step, from its value and slope at step 0. The last probe is at those steps.

    `curvature_constant` is Wolfe's second: the share of the first slope that a step may leave.
    """
    searches = {
        block: _search(Trial(0.0, value, slope), first, longest, curvature_constant)
        for block, (value, slope) in enumerate(zip(values.tolist(), slopes.tolist()))
    }
    steps = np.array([next(search) for search in searches.values()])
    while searches:
        for block, found in enumerate(probe(steps)):
            try:
                if block in searches:
                    steps[block] = searches[block].send(found)
            except StopIteration:
                del searches[block]
    return steps


def _search(
    start: Trial, step: float, longest: float, curvature_constant: float
) -> Generator[float, tuple[float, float], None]:
    """Yield steps to try, given each one's value and slope. The last one yielded is the result."""
    if not -math.inf < start.slope < 0:
        yield 0.0
        return
    noise, low, high, width = VALUE_NOISE * abs(start.value), start, None, math.inf
    for attempt in range(MOST_TRIALS):
        trial = Trial(step, *(yield step))
        ceiling = min(start.value + SUFFICIENT_DECREASE * step * start.slope, low.value) + noise
        lower = trial.value <= ceiling and math.isfinite(trial.slope)
        flat = abs(trial.slope) <= -start.slope * (curvature_constant if attempt < 8 else 0.9)
        # Where the whole gain is rounding, a search would only follow that.
        if lower and (flat or (trial.slope < 0 and step >= longest) or -start.slope < noise / 1e3):
            return
        previous = low
        low, high = (trial, high) if lower and trial.slope < 0 else (low, trial)
        if high is None:  # the minimum lies further on: follow the secant of the slope
            bend = (trial.slope - previous.slope) / (step - previous.step)
            ahead = step - trial.slope / bend if bend > 0 else math.inf
            # Where rounding has hidden a direction from the Hessian, it can lie 1e10 times further.
            step = min(max(ahead, 1.1 * step), (10 if attempt < 2 else 100) * step, longest)
            continue
        slow, width = high.step - low.step > 0.7 * width, high.step - low.step
        if width * -start.slope < noise and attempt > 3:
            break
        step = low.step + width * (0.5 if slow else _minimum_between(low, high, noise))
    yield low.step


def _minimum_between(low: Trial, high: Trial, noise: float) -> float:
    """How far from `low` to `high` the minimum is likely to lie, as a share of the way."""
    width = high.step - low.step
    down, up, rise = low.slope * width, high.slope * width, high.value - low.value
    if not (math.isfinite(rise) and abs(up) < 1e100):
        return 1e-6
    bend = rise - down  # of the parabola through both values and the first slope
    if up > 0 and up - down < 100 * noise:
        share = down / (down - up)  # the secant of the slope, as the values are all rounding
    elif up > 0 and bend > 0:  # the cubic through both values and slopes (equation 3.59)
        first = down + up - 3 * rise
        second = math.sqrt(first * first - down * up)
        share = 1 - (up + second - first) / (up - down + 2 * second)
    else:
        share = -down / (2 * bend) if bend > 0 else 0.5
    return min(max(share, 1e-4), 0.99)
