"""Rows that a held-out split must keep together: copies of a row of X, and near copies.

Repeated measurements of one subject share that subject's noise. With some on each side of a split,
a network that has learnt the subjects by heart would seem to generalise.
"""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from .._data.distinct import grouped_rows
from .._data.matrix import as_matrix, row_blocks
from .._data.moments import Scaler
from .._data.samples import Samples
from .._typing import Array

DIMENSIONS = 32  # of a random projection of wider rows. It keeps distances to about an eighth
PROBES = 100  # rows that show whether most have near copies
NEAR = 0.4  # of the typical distance between two rows
GAP = 1.25  # a radius is in a gap if so much longer a one takes in hardly any more rows
# The share of the probes that must agree on a radius. Many rows of ordinary tables have neighbours
# that equal them in several columns. Neighbours that differ a little in all are measured anew.
QUORUM, QUORUM_WITH_TIES = 0.15, 0.7
LEAST_GROUPS = 50  # fewer tight clusters are the structure of the data
GROUPS_PER_OUTPUT = 5  # and so are clusters that may each be a class
LINKS = 6  # from each row to its nearest, which is enough to connect a group


def row_groups(samples: Samples, scaler: Scaler, n_outputs: int) -> tuple[Array, float]:
    """The number of each row's group, and the mean count of distinct rows of X in a group."""
    no_targets = replace(samples, targets=np.zeros(samples.shape[0]), offset=None)
    rows, starts = grouped_rows(no_targets)
    points = _points(samples, rows[starts], scaler)
    largest = len(points) // max(LEAST_GROUPS, GROUPS_PER_OUTPUT * n_outputs)
    labels = np.arange(len(points))
    if largest > 1:
        radius, votes, neighbours = _radius(points, largest)
        pairs = (samples.matrix.take(rows[starts[own]]) for own in (slice(PROBES), neighbours))
        tied = operator.ne(*pairs).sum() < 3 / 4 * PROBES * samples.shape[1]
        if votes > (QUORUM_WITH_TIES if tied else QUORUM):
            labels = _components(points, radius, largest)
    groups = np.zeros(samples.shape[0], np.intp)
    groups[rows] = np.repeat(labels, np.diff(starts, append=len(rows)))
    return groups, len(points) / (labels.max() + 1)


def _points(samples: Samples, rows: Array, scaler: Scaler) -> Array:
    """The scaled rows, in at most DIMENSIONS dimensions."""
    if (d := samples.shape[1]) <= DIMENSIONS:
        directions = np.eye(d)
    else:
        directions = np.random.default_rng(0).standard_normal((DIMENSIONS, d))
    weights, intercept = scaler.to_raw(directions, np.zeros(len(directions)))
    cuts = row_blocks(len(rows), max(DIMENSIONS, samples.matrix.stored // samples.shape[0]))
    blocks = (as_matrix(samples.matrix.take(rows[cut])) for cut in cuts)
    return np.concatenate([block.dot(weights) + intercept for block in blocks])


def _radius(points: Array, largest: int) -> tuple[float, float, Array]:
    """The radius that parts the most probes from all but their near copies, the share of the probes
    that it parts, and each probe's nearest neighbour.

    The points are in the order of their hashes, so the first are a random sample.
    """
    lengths, nearest, neighbours, medians = np.vecdot(points, points), [], [], []
    for i, probe in enumerate(points[:PROBES]):
        squares = lengths - 2 * (points @ probe) + probe @ probe
        medians.append(np.median(squares[-PROBES:]))
        squares[i] = np.inf
        nearest.append(np.sort(np.partition(squares, largest)[:largest]))
        neighbours.append(squares.argmin())
    distances = np.sqrt(np.maximum(nearest, 0))
    radii = NEAR * np.sqrt(max(np.median(medians), 0)) * 0.9 ** np.arange(100)
    # A row votes for a radius if some rows lie within it, and few just beyond. Even along
    # a line, evenly spread rows would grow by the factor GAP.
    within, beyond = (
        np.array([own.searchsorted(factor * radii) for own in distances]) for factor in (1, GAP)
    )
    votes = ((beyond < within * GAP**0.5) & (beyond < largest)).mean(axis=0)
    return float(radii[votes.argmax()]), float(votes.max()), np.array(neighbours)


def _components(points: Array, radius: float, largest: int) -> Array:
    """Number the sets of points that steps within `radius` connect. Larger sets come apart."""
    n = len(points)
    _, neighbours = KDTree(points).query(points, LINKS + 1, distance_upper_bound=radius)
    rows, ranks = np.nonzero(neighbours < n)
    links = sp.coo_array((np.ones(len(rows)), (rows, neighbours[rows, ranks])), (n, n))
    labels = connected_components(links, directed=False)[1]
    labels = np.where(np.bincount(labels)[labels] > largest, n + np.arange(n), labels)
    return np.unique(labels, return_inverse=True)[1]
