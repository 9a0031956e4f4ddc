"""How far a convex loss lies above its tangent of a given slope, where no formula says."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._typing import Array

# Newton's guess at where the loss has the wanted slope is overshot by this factor, so that most
# rows need no second try. The bound is then too large by about as much.
OVERSHOOT = 1.2
DOUBLINGS = 70  # from a step of 1e-9 to one of 1e12

# From positions in the flattened arrays, and a point for each, to the values and slopes there.
Evaluate = Callable[[Array | slice, Array], tuple[Array, Array]]


def gap_to_tangent(
    evaluate: Evaluate,
    points: Array,
    values: Array,
    slopes: Array,
    curvature: Array | None,
    wanted: Array,
    noise: float,
) -> Array:
    """A bound above loss(a) + conjugate(u) - u * a, at `points` a, for the `wanted` slopes u.

    Walk from a, in steps that double, to a point b whose slope is past u. A mixture of the
    tangents at a and b has slope u and lies below the loss, so its distance from the loss at a is
    a bound. `curvature` suggests the first step, and is None where a kink may be nearer than it
    implies. `noise` is the relative error of a slope. Arrays are flattened column by column.
    """
    shape = points.shape
    points, values, slopes, wanted = (a.ravel("F") for a in (points, values, slopes, wanted))
    rise = wanted - slopes
    lengths = 0.0 if curvature is None else np.abs(rise / (curvature.ravel("F") + 1e-300))
    steps = np.copysign(np.minimum(OVERSHOOT * lengths, 1.0) + 1e-9, rise)
    gaps = np.full(len(points), np.inf)
    left: Array | slice = slice(None)
    for _ in range(DOUBLINGS):
        far_values, far_slopes = evaluate(left, points[left] + steps)
        needed, gained = np.abs(rise[left]), np.abs(far_slopes - slopes[left])
        passed = gained >= needed - noise * np.abs(wanted[left]) - 1e-30
        height = np.maximum(values[left] - far_values + far_slopes * steps, 0)
        gaps[left] = np.where(passed, height * np.minimum(needed / (gained + 1e-300), 1), np.inf)
        if passed.all():
            break
        failed = np.flatnonzero(~passed)
        left, steps = failed if isinstance(left, slice) else left[failed], 2 * steps[failed]
    return gaps.reshape(shape, order="F")
