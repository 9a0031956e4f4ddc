"""The proximal points of a convex loss whose kinks lie elsewhere in every row."""

from __future__ import annotations

import numpy as np

from .._typing import Array
from .tangents import Evaluate

ACCURACY = 1e-7  # about that of a numerical slope beside a kink
MOST_TRIALS = 60  # enough to halve any bracket down to that


def proximal_points(evaluate: Evaluate, starts: Array, steps: Array) -> Array:
    """For each element, the p that minimises loss(p) + (p - start)^2 / (2 * step).

    It lies downhill from the start, no further than step * slope. Within a bracket, trials take
    turns: the minimum with the loss replaced by its tangents at both ends (Kelley, 1960), which is
    exact at a kink between straight pieces; and the secant, which is exact on a parabola.
    """
    values, slopes = evaluate(slice(None), starts)
    points, left = starts.copy(), np.flatnonzero(slopes)
    downhill, steps = -np.sign(slopes[left]), steps[left]
    # The ends of each bracket: a distance downhill, the loss there, and its slope in the distance.
    near = np.array([0 * steps, values[left], -np.abs(slopes[left])])
    far, distances = np.full(near.shape, np.nan), -steps * near[2]
    for trial in range(MOST_TRIALS):
        points[left] = at = starts[left] + downhill * distances
        values, slopes = evaluate(left, at)
        slopes = downhill * slopes
        errors = distances + steps * slopes  # zero at the minimum, and rising
        solved = np.abs(errors) <= ACCURACY * distances
        if trial % 2:  # the tangents' minimum is the loss's own if the loss touches them there
            tangents = np.maximum(*(end[1] + end[2] * (distances - end[0]) for end in (near, far)))
            steepness = np.abs(slopes) + np.minimum(np.abs(near[2]), np.abs(far[2]))
            solved |= np.abs(values - tangents) <= ACCURACY * (0.1 + steepness * (far[0] - near[0]))
        found, short = np.array([distances, values, slopes]), errors < 0
        near, far = np.where(short, found, near), np.where(short, far, found)
        going = np.flatnonzero(~(solved | (far[0] - near[0] <= ACCURACY / 10)))
        if not len(going):
            break
        left, downhill, steps = left[going], downhill[going], steps[going]
        near, far = near[:, going], far[:, going]
        distances = (_secant if trial % 2 else _tangents_minimum)(near, far, steps)
        inside = (near[0] <= distances) & (distances <= far[0])  # not after an overflow
        if (
            trial % 2 and trial > 1
        ):  # both are slow on a steep loss, like exp: bisect a wide bracket
            inside &= (far[0] - near[0]) < 1
        middle = np.sinh((np.arcsinh(near[0]) + np.arcsinh(far[0])) / 2)
        distances = np.where(inside, distances, np.fmax(middle, near[0]))
    return points


def _tangents_minimum(near: Array, far: Array, steps: Array) -> Array:
    crossing = near[0] + (near[1] - far[1] + far[2] * (far[0] - near[0])) / (far[2] - near[2])
    return np.minimum(np.maximum(crossing, -steps * far[2]), -steps * near[2])


def _secant(near: Array, far: Array, steps: Array) -> Array:
    below, above = (end[0] + steps * end[2] for end in (near, far))
    return near[0] + (far[0] - near[0]) * below / (below - above)
