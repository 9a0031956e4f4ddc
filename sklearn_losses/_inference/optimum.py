"""Whether the fitted weights are the optimum of the data at hand, and whether there is one."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._typing import Array
from .fitted import Fit
from .rows import BlockRows

# A weight that is off by this share of its error has a 95% interval that still covers 94.3%.
NEGLIGIBLE = 0.25
ROUNDING = 1e-9  # of a loss, in its unit
FAR = 100.0  # a change in a score, in its unit, that takes a row to the end of its loss
STILL = 0.02  # of the largest change in a score. A row that moves by less is taken to stay


def unfinished(
    fit: Fit, step: Array, fall: float, moves: Array, names: Array, n_rows: float, gap: float | None
) -> Array:
    """Which weights a fit that has proved this `gap` left short of their optimum.

    Newton's `step` `moves` each by so many standard errors, and is expected to lower the objective
    by `fall`.
    """
    far, long = moves > NEGLIGIBLE, np.abs(step).max() > NEGLIGIBLE
    if far.any() or long:
        # On the way to infinity, steps stay long while their gain comes to nothing.
        vain = long and n_rows * fall < NEGLIGIBLE**2 / 2 and not fit.problem.calculus.kinked
        refuse_separation(fit, step, names[far], vain)
    proved = None if gap is None else gap / fit.height
    if far.any() or (proved is not None and fall > proved + ROUNDING):
        far = moves * _share_taken(fit, step, fall, proved) > NEGLIGIBLE
    if far.any() and proved is None:
        raise ValueError(
            "The model's gradient on these data is not zero. Either it was not fitted on them, or "
            "its fit ended short of the optimum. Pass the data that fit had, or fit again with "
            "solver='auto', early_stopping=False and a lower tol."
        )
    return far


def _share_taken(fit: Fit, step: Array, fall: float, proved: float | None) -> float:
    """How much of the step really lowers the objective. At a kink, a gradient alone cannot tell.

    On its own data, no step takes a model further down than the gap that its fit has `proved`.
    """
    within, before = fit.problem.penalty.within_bounds, fit.objective(fit.params)
    found = before - min(fit.objective(within(fit.params + step / 4**i)) for i in range(3))
    found -= ROUNDING * (1 + abs(before))
    if proved is not None and found > proved:
        raise ValueError(
            "The model was not fitted on these data: its gradient on them is not zero. Pass the X, "
            "y, sample_weight and offset that fit had, and leave the model's parameters as they "
            "were. In a pipeline, no step may resample or cross-fit the training rows."
        )
    return float(np.sqrt(np.clip(found / fall, 0, 1)))


def refuse_separation(
    fit: Fit, direction: Array | None, names: Any = (), vain: bool = False
) -> None:
    """If no row's loss rises along this direction, however far, the weights have no finite best
    value (Albert and Anderson, 1984). None is the direction of the fitted weights.

    Nor have they if a step that is in `vain` changes some score by much."""
    largest, rising = np.max(fit.sum(_largest_changes, direction), axis=0)
    still = ROUNDING if direction is None else STILL
    if rising < still * largest or (vain and largest > NEGLIGIBLE):
        where = f", by {list(names)[:10]}" if len(names) else ""
        raise ValueError(
            f"The targets are separated{where}: the loss keeps falling as some weights grow, so "
            "those have no standard errors. Merge or drop any category that has only one class, or "
            "only zero counts. If the classes are wholly apart, use more rows or fewer columns."
        )


def _largest_changes(rows: BlockRows, direction: Array | None) -> list[tuple[float, float]]:
    """In any row's scores, and in those of a row whose loss would rise in the end."""
    scores = rows.state.scores
    if direction is None:
        changes = scores if rows.offset is None else scores - rows.offset
    else:
        changes = rows.forward(direction)
    if rows.calculus.shift_invariant:
        changes = changes - changes.mean(axis=1, keepdims=True)
    sizes = np.abs(changes).max(axis=1) * (rows.weights > 0)
    largest = 0.0
    for cut in rows.blocks:
        far = scores[cut] + changes[cut] * (FAR / (sizes[cut, None] + 1e-300))
        now, then = (rows.calculus.value(rows.targets[cut], at)[:, 0] for at in (scores[cut], far))
        rises = ~(then <= now + ROUNDING) & (sizes[cut] > 0)
        if (largest := max(largest, sizes[cut].max(where=rises, initial=0))) > STILL * sizes.max():
            break  # the usual case
    return [(sizes.max(), largest)]
