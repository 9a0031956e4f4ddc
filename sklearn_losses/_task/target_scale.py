"""The robust centre and scale of a regressor's targets, which its defaults follow."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from .._calculus.frame import Probes
from .._data.median import weighted_medians
from .._data.samples import Dataset, Samples
from .._typing import Array
from .stream import Stream, TargetSample

KEPT_TARGETS = 512  # of a stream, from which its centre and scale are taken
RESCALE_GROWTH = 1.25  # they are taken anew each time that the stream has grown by this factor
BINS_PER_UNIT = 4  # of asinh(standardised y): a quarter of a scale wide, and wider in the tails
OUTER_BIN = 128  # it holds everything beyond 1e13 scales
MOST_PROBES = 256  # rows, that stand for a y of several columns


def centre_and_scale(data: Dataset) -> tuple[Array, Array]:
    """For each output: its weighted median, and the median distance from that of the targets that
    differ from it. With no such targets the scale is 1. Targets have the shape (n, outputs)."""
    centre = weighted_medians(data, _targets)
    scale = weighted_medians(data, partial(_distances, centre))
    return centre, np.where(scale > 0, scale, 1.0)


def _targets(samples: Samples) -> tuple[Array, Array]:
    return samples.targets, np.broadcast_to(samples.weights[:, None], samples.targets.shape)


def _distances(centre: Array, samples: Samples) -> tuple[Array, Array]:
    distances = samples.targets - centre
    np.abs(distances, out=distances)
    return distances, samples.weights[:, None] * (distances > 1e-12 * np.abs(centre))


def probes_of(data: Dataset, centre: Array, scale: Array) -> list[Probes]:
    """For each output, the mean target and the weight in each bin of a histogram. Like the centre
    and scale, they follow y's unit and do not depend on the order, copies or chunks of the rows."""
    probes = []
    for weights, sums in zip(*data.total(_histograms, centre, scale)):
        filled = weights > 0
        probes.append(Probes(sums[filled] / weights[filled], weights[filled] / weights.sum()))
    return probes


def _histograms(samples: Samples, centre: Array, scale: Array) -> tuple[Array, Array]:
    weights, sums = np.empty((2, len(centre), 2 * OUTER_BIN + 1))
    for j, y in enumerate(samples.targets.T):
        bins = _bins(y, centre[j], scale[j])
        weights[j] = np.bincount(bins, samples.weights, weights.shape[1])
        sums[j] = np.bincount(bins, samples.weights * y, weights.shape[1])
    return weights, sums


def _bins(y: Array, centre: Array, scale: Array) -> Array:
    places = np.arcsinh((y - centre) / scale) * BINS_PER_UNIT + (OUTER_BIN + 0.5)
    return np.clip(places, 0, 2 * OUTER_BIN, out=places).astype(np.intp)


def joint_probes(data: Dataset, centre: Array, scale: Array) -> Probes:
    """As `probes_of`, for a histogram of all the columns together. Each cell is stood for by one
    of its own rows, since a mean of counts or of flags is no count or flag."""
    rows, weights = map(np.concatenate, zip(*data.total(_cells_of, centre, scale)))
    rows, weights = _cells(rows, weights, centre, scale)
    if len(rows) > MOST_PROBES:
        levels = (np.arange(MOST_PROBES) + 0.5) / MOST_PROBES * weights.sum()
        kept, weights = np.unique(weights.cumsum().searchsorted(levels), return_counts=True)
        rows = rows[kept]
    return Probes(rows, weights / weights.sum())


def _cells_of(samples: Samples, centre: Array, scale: Array) -> list[tuple[Array, Array]]:
    counted = samples.weights > 0
    return [_cells(samples.targets[counted], samples.weights[counted], centre, scale)]


def _cells(rows: Array, weights: Array, centre: Array, scale: Array) -> tuple[Array, Array]:
    """The least row in each cell, and the cell's weight. Cells rise by their first column."""
    order = np.lexsort(rows.T[::-1])
    bins = _bins(rows[order], centre, scale).astype(np.int16)
    by_cell = np.lexsort(bins.T[::-1])  # it is stable
    starts = np.flatnonzero(np.diff(bins[by_cell], axis=0, prepend=-1).any(axis=1))
    return rows[order[by_cell[starts]]], np.add.reduceat(weights[order[by_cell]], starts)


def mean_offset(data: Dataset) -> Array | float:
    """The weighted mean of each column of the offset, or 0 without one."""
    total, weight = data.total(_offset_sums)
    return total / (weight or 1)


def _offset_sums(samples: Samples) -> tuple[Array | float, float]:
    if samples.offset is None:
        return 0.0, 0.0
    return samples.weights @ samples.offset, samples.weight()


def sample_with(stream: Stream, batch: Samples) -> TargetSample:
    """The stream's sample of targets, once it has seen this batch."""
    counted, old = batch.weights > 0, stream.target_sample
    new, weights = batch.targets[counted], batch.weights[counted]
    kept = old.targets if old else new[:0]
    if kept.shape[1] != new.shape[1]:
        raise ValueError(f"y has {new.shape[1]} outputs; the model has {kept.shape[1]}.")
    if len(new):
        kept = _merged(kept, stream.weight, new, weights, seed=stream.n_rows)
    n_rows = stream.n_rows + len(new)
    spacing = max(n_rows // KEPT_TARGETS, 1)
    if old and n_rows < RESCALE_GROWTH * old.scaled_at:
        return TargetSample(kept, spacing, old.centre, old.scale, old.scaled_at)
    centre, scale = centre_and_scale(Samples(batch.matrix, kept, np.ones(len(kept))))
    return TargetSample(kept, spacing, centre, scale, n_rows)


def _merged(kept: Array, kept_weight: float, new: Array, weights: Array, seed: int) -> Array:
    """Targets of equal weight that stand for both the `kept` and the `new` ones.

    They are all of those, while they fit and weigh the same. After that, each place goes to a new
    target with a chance of the batch's share of the weight (a weighted reservoir; Chao, 1982).
    Every k-th target would not do: in a periodic stream, those can all be alike.
    """
    each = kept_weight / len(kept) if len(kept) else weights[0]
    alike = math.isclose(weights.min(), each) and math.isclose(weights.max(), each)
    if alike and len(kept) + len(new) <= KEPT_TARGETS:
        return np.concatenate([kept, new])
    rng, shape = np.random.default_rng(seed), (KEPT_TARGETS, new.shape[1])
    merged = kept.copy() if kept.shape == shape else np.resize(rng.permutation(kept), shape)
    total = weights.sum()
    places = np.flatnonzero(rng.random(KEPT_TARGETS) * (kept_weight + total) < total)
    # Quantiles of the batch, evenly spaced from a random first: its order does not show in them.
    levels = (rng.permutation(len(places)) + rng.random()) / max(len(places), 1)
    for j, y in enumerate(new.T):
        order = np.argsort(y)
        running = weights[order].cumsum()
        merged[places, j] = y[order[running.searchsorted(levels * running[-1])]]
    return merged
