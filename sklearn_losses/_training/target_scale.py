"""The robust centre and scale of a regressor's targets, which its defaults follow."""

from __future__ import annotations

from functools import partial

import numpy as np

from .._data.median import weighted_medians
from .._data.samples import Dataset, Samples
from .._typing import Array
from .stream import Stream, TargetSample

KEPT_TARGETS = 512  # of a stream, evenly spaced, from which its centre and scale are taken
RESCALE_GROWTH = 1.25  # they are taken anew each time that the stream has grown by this factor


def centre_and_scale(data: Dataset) -> tuple[Array, Array]:
    """For each output: its weighted median, and the median distance from that of the targets that
    differ from it. With no such targets the scale is 1. Targets have the shape (n, outputs)."""
    centre = weighted_medians(data, _targets)
    scale = weighted_medians(data, partial(_distances, centre))
    return centre, np.where(scale > 0, scale, 1.0)


def _targets(samples: Samples) -> tuple[Array, Array]:
    return samples.targets, samples.weights[:, None].repeat(samples.targets.shape[1], axis=1)


def _distances(centre: Array, samples: Samples) -> tuple[Array, Array]:
    distances = np.abs(samples.targets - centre)
    return distances, samples.weights[:, None] * (distances > 1e-12 * np.abs(centre))


def sample_with(stream: Stream, batch: Samples) -> TargetSample:
    """The stream's sample of targets, once it has seen this batch."""
    new, old = batch.targets[batch.weights > 0], stream.target_sample
    kept, spacing = (old.targets, old.spacing) if old else (new[:0], 1)
    if kept.shape[1] != new.shape[1]:
        raise ValueError(f"y has {new.shape[1]} outputs; the model has {kept.shape[1]}.")
    kept = np.concatenate([kept, new[-stream.n_rows % spacing :: spacing]])
    while len(kept) > KEPT_TARGETS:
        kept, spacing = kept[::2], 2 * spacing
    n_rows = stream.n_rows + len(new)
    if old and n_rows < RESCALE_GROWTH * old.scaled_at:
        return TargetSample(kept, spacing, old.centre, old.scale, old.scaled_at)
    centre, scale = centre_and_scale(Samples(batch.matrix, kept, np.ones(len(kept))))
    return TargetSample(kept, spacing, centre, scale, n_rows)
