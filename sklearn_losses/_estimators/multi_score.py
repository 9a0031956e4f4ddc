"""How a `MultiScoreLoss` takes a regressor's y, and how its constants join and leave the layers."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from scipy.special import logit

from .._calculus.checks import guarded
from .._calculus.frame import Probes
from .._calculus.joint_frame import JointFrame, MeanLoss, find_joint_frame
from .._calculus.multi_score import MultiScoreCalculus
from .._data.samples import Dataset, Samples
from .._input.offsets import for_scores
from .._input.targets import as_real
from .._task.layers import Layers, curves_of, with_curves
from .._task.target_scale import centre_and_scale, joint_probes, mean_offset
from .._task.units import JointUnits, Units
from .._typing import Array
from ..losses import Loss, MultiScoreLoss
from ..losses.multi_score import of_columns, require_columns
from .supervised import Targets

LINK_FUNCTIONS = {"identity": float, "log": np.log, "logit": logit}


def fit_targets(
    loss: MultiScoreLoss, data: Dataset, intercept: bool, units: Units | None = None
) -> Targets:
    """The `units`, unless they are given, are read from what the loss makes of y."""
    data = data.map(_real_columns, loss)
    medians, scales = centre_and_scale(data)
    loss, probes = loss.resolved(float(scales[0])), joint_probes(data, medians, scales)
    n_scores, n_outputs = len(loss.scores), len(loss.scores) + len(loss.constants)
    shift = mean_offset(data) + np.zeros(n_outputs)
    if units is None:
        frame = _frame(loss, probes, float(scales[0]))
    else:
        frame = JointFrame(
            units.centre + shift, np.asarray(units.target_scale), float(units.loss_scale)
        )
    centre = (frame.middles - shift) * (intercept | (np.arange(n_outputs) >= n_scores))
    calculus = MultiScoreCalculus(loss, frame._replace(middles=centre), intercept)
    calculus.examine(probes.targets, (frame.middles - centre) / frame.units)
    filler = probes.targets[probes.weights.argmax()]
    scale, vector = float(frame.units[0]), n_scores == 1
    return Targets(
        encode=partial(_encoded, loss=loss, filler=filler, units=frame.units),
        calculus=calculus,
        n_outputs=n_outputs,
        units=JointUnits(centre, frame.units, frame.height),
        attributes={"loss_": loss, "target_scale_": scale, "_vector_target": True},
        vector=vector,
    )


def plain_targets(loss: MultiScoreLoss) -> Targets:
    """In the user's own units, to evaluate a resolved loss."""
    ones = np.ones(len(loss.scores) + len(loss.constants))
    encode = partial(_encoded, loss=loss, filler=np.ones(loss.n_targets), units=ones)
    calculus = MultiScoreCalculus(loss, JointFrame(0 * ones, ones, 1.0))
    return Targets(encode, calculus, len(ones), Units(), {})


def batch_targets(
    loss: MultiScoreLoss, batch: Samples, intercept: bool, units: Units | None, fitted: Loss | None
) -> Targets:
    """A stream keeps the `units` of its first batch, and the defaults that the `fitted` loss took
    from that batch's scale."""
    y = _real_columns(batch, loss).targets[batch.weights > 0, 0]
    if units is None:
        if len(np.unique(y)) < 2:
            raise ValueError(
                f"Under loss {loss!r}, the first batch of partial_fit sets the scale of y, so it "
                f"needs rows of some weight with different targets; got {len(y)} sample(s) with "
                "no spread. Begin with a larger batch."
            )
        return fit_targets(loss, batch, intercept)
    if type(loss) is not type(fitted):
        raise ValueError(f"partial_fit cannot change loss {fitted!r} to {loss!r}. Call fit.")
    loss = copy(loss)
    for name in loss.relative_defaults:
        if getattr(loss, name) is None:
            setattr(loss, name, getattr(fitted, name))
    return fit_targets(loss, batch, intercept, units) if len(y) else plain_targets(loss)


def _frame(loss: MultiScoreLoss, probes: Probes, y_scale: float) -> JointFrame:
    formula = of_columns(loss, "value")

    def value(y: Array, at: Array) -> Array:
        try:
            return guarded(loss, "value", (len(y),), formula, y, at, allow_nan=True)
        except ValueError as error:
            shape = "(n,)" if loss.n_targets == 1 else f"(n, {loss.n_targets})"
            raise ValueError(
                f"{error} It gets y of shape {shape}, as n_targets is {loss.n_targets}, and then "
                f"an array of shape (n,) for each of {(*loss.scores, *loss.constants)}."
            ) from error.__cause__

    if frame := find_joint_frame(MeanLoss(value, probes, y_scale), _guesses(loss, probes, y_scale)):
        return frame
    raise ValueError(
        f"The value of loss {loss!r} is NaN or infinite for some rows of y, at every start that "
        "was tried. Check y's columns and their order, and give the loss the logarithm of any "
        "argument that must be positive."
    )


def _guesses(loss: MultiScoreLoss, probes: Probes, y_scale: float) -> Array:
    """The first score at y's mean. The others suit a logarithm or a chance, but for one or all,
    which suit a spread or its logarithm."""
    first = LINK_FUNCTIONS[loss.link](probes.weights @ probes.targets[:, 0])
    count = len(loss.scores) + len(loss.constants) - 1
    spreads = np.vstack([np.zeros(count), np.eye(count), np.ones(count)])
    ways = product([0.0, 0.5], [np.log(y_scale), y_scale])
    others = np.vstack([np.where(spreads, spread, plain) for plain, spread in ways])
    return np.column_stack([np.full(len(others), first if np.isfinite(first) else 0.0), others])


def _real_columns(samples: Samples, loss: MultiScoreLoss) -> Samples:
    """Real targets, and an offset with a column for each score and each constant."""
    y, offset = as_real(samples).targets, samples.offset
    require_columns(loss, y.shape[1])
    if offset is not None:
        offset = np.pad(for_scores(offset, len(loss.scores)), [(0, 0), (0, len(loss.constants))])
    return Samples(samples.matrix, y, samples.weights, offset)


def first_column(samples: Samples, loss: MultiScoreLoss) -> Samples:
    """With only the column of y that is predicted, which may be all that there is."""
    y = as_real(samples).targets
    if y.shape[1] > 1:
        require_columns(loss, y.shape[1])
    return replace(samples, targets=y[:, :1])


def _encoded(samples: Samples, loss: MultiScoreLoss, filler: Array, units: Array) -> Samples:
    """With the `filler` in rows that weigh nothing, and the offset in the scores' units."""
    samples = _real_columns(samples, loss)
    targets, ignored = np.array(samples.targets, order="F"), samples.weights == 0
    targets[ignored] = filler
    offset = None if samples.offset is None else samples.offset * (~ignored[:, None] / units)
    return Samples(samples.matrix, targets, samples.weights, offset)


def without_constants(layers: Layers, loss: Loss) -> tuple[Layers, dict[str, float]]:
    """The layers of the scores alone, and the constants by name, from a solver's layers."""
    if not (names := loss.constants if isinstance(loss, MultiScoreLoss) else ()):
        return layers, {}
    (weights, intercept), n = layers[-1], len(names)
    constants = dict(zip(names, intercept[-n:].tolist()))
    return _with_last(layers, weights[:-n], intercept[:-n]), constants


def with_constants(layers: Layers, constants: dict[str, float]) -> Layers:
    """The inverse of `without_constants`."""
    if not constants:
        return layers
    weights, intercept = layers[-1]
    values = np.array(list(constants.values()), intercept.dtype)
    weights = np.pad(weights, [(0, len(values)), (0, 0)])
    return _with_last(layers, weights, np.append(intercept, values))


def _with_last(layers: Layers, weights: Array, intercept: Array) -> Layers:
    return with_curves([*layers[:-1], (weights, intercept)], curves_of(layers))
