"""How a loss takes a regressor's y: its calculus, and the units that the solvers work in."""

from __future__ import annotations

from functools import partial

import numpy as np

from .._calculus.base import Calculus, PerOutput
from .._calculus.frame import Frame, find_frame
from .._calculus.pointwise import PointwiseCalculus, checked_value
from .._calculus.scalar import ScalarCalculus, calculus_in_units
from .._data.samples import Dataset
from .._input.offsets import for_outputs
from .._input.targets import as_given, standardised
from .._task.stream import TargetSample
from .._task.target_scale import centre_and_scale, probes_of
from .._task.units import Units
from .._typing import Array
from ..losses import PointwiseLoss
from .supervised import Targets


def residual_targets(
    loss: PointwiseLoss,
    centre: Array,
    scale: Array | float,
    vector: bool,
    sample: TargetSample | None = None,
) -> Targets:
    """The scores are in y's unit, so both are standardised by y's centre and scale."""
    levels = loss.levels
    if levels is None:
        scale = scales = _one_or_each(scale)
    else:  # an output for each level, all of the one column of y
        scale, vector = float(np.ravel(scale)[0]), False
        centre, scales = np.full(len(levels), centre[0]), np.full(len(levels), scale)
    loss = loss.resolved(scale)
    calculus: Calculus
    if isinstance(scales, np.ndarray):
        calculus, loss_scale = calculus_in_units(loss, scales)
    else:
        calculus = ScalarCalculus(loss, scales)
        loss_scale = calculus.height
    return Targets(
        encode=partial(standardised, centre=centre, scale=scales, repeated=levels is not None),
        calculus=calculus,
        n_outputs=len(centre),
        units=Units(centre, scales, loss_scale),
        attributes={"loss_": loss, "target_scale_": scale, "_vector_target": vector},
        vector=vector,
        sample=sample,
    )


def pointwise_targets(
    loss: PointwiseLoss,
    data: Dataset,
    mean_offset: Array | float,
    intercept: bool,
    vector: bool,
    units: Units | None = None,
    sample: TargetSample | None = None,
) -> Targets:
    """y stays as it is. The scores' `units`, unless they are given, are read from what the loss
    makes of the real targets in `data`."""
    medians, scales = centre_and_scale(data)
    loss, probes = loss.resolved(_one_or_each(scales)), probes_of(data, medians, scales)
    if (levels := loss.levels) is not None:
        probes, vector = probes * len(levels), False
        medians, scales = medians.repeat(len(levels)), scales.repeat(len(levels))
    losses = [loss.for_output(j) for j in range(len(probes))]
    shift = for_outputs(np.atleast_2d(mean_offset), len(probes))[0]
    if units is None:
        frames = list(map(find_frame, map(checked_value, losses), probes, scales))
        middles, own_units, heights = np.transpose(frames)
        centre = (middles - shift) * intercept
        units = Units(centre, _one_or_each(own_units), _one_or_each(heights))
    else:
        if len(probes) != np.size(units.centre):
            raise ValueError(f"y has {len(probes)} outputs; the model has {np.size(units.centre)}.")
        each = np.broadcast(units.centre + shift, units.target_scale, units.loss_scale)
        frames = [Frame(*map(float, numbers)) for numbers in each]
    parts = [
        PointwiseCalculus(own, frame, float(centre)).examined(probe.targets)
        for own, frame, centre, probe in zip(losses, frames, np.asarray(units.centre), probes)
    ]
    scale = units.target_scale
    return Targets(
        encode=partial(as_given, fillers=medians, scale=scale, repeated=levels is not None),
        calculus=_joined(parts),
        n_outputs=len(parts),
        units=units,
        attributes={"loss_": loss, "target_scale_": scale, "_vector_target": vector},
        vector=vector,
        sample=sample,
    )


def plain_targets(loss: PointwiseLoss, n_outputs: int) -> Targets:
    """In the user's own units, to evaluate a resolved loss of y and the score."""
    parts = [PointwiseCalculus(loss.for_output(j), Frame(), 0.0) for j in range(n_outputs)]
    repeated = loss.levels is not None
    encode = partial(as_given, fillers=np.ones(n_outputs), scale=1.0, repeated=repeated)
    return Targets(encode, _joined(parts), n_outputs, Units(), {})


def _joined(parts: list[PointwiseCalculus]) -> Calculus:
    return parts[0] if len(parts) == 1 else PerOutput([*parts])


def _one_or_each(values: Array | float) -> Array | float:
    """A number for one output, and an array for several."""
    return values if np.size(values) > 1 else float(np.ravel(values)[0])
