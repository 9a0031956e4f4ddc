"""Offline mining: triplets of a chosen difficulty, from embeddings and their labels."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from ._embedding.comparisons import Labels
from ._embedding.geometry import distances
from ._estimators.parameters import seed_of
from ._input.comparisons import read_labels
from ._input.features import is_dask
from ._memory import require_memory
from ._typing import Array
from .losses.ranking import MINING, Triplet, label_masks

KINDS = (*MINING, "easy")
EXHAUSTIVE = 2048  # up to this many rows, every triplet is a candidate
BLOCK = 512


def mine_triplets(
    embeddings: Any,
    y: Any,
    kind: str = "semihard",
    *,
    margin: float = 0.2,
    max_triplets: int = 10_000,
    random_state: Any = None,
) -> Array:
    """Return distinct triplets of one kind, drawn at random, for `MetricEmbedder.fit_triplets`.

    Up to 2,048 rows, every triplet of that kind is equally likely. More rows are dealt into random
    blocks of 512, in which anchors have positives, so that time and memory stay linear in rows.

    Parameters
    ----------
    embeddings : array-like of shape (n_samples, n_components)
        Points, as `MetricEmbedder.transform` gives them.
    y : array-like of shape (n_samples,)
        Class labels.
    kind : {"semihard", "hard", "easy", "all"}, default="semihard"
        A triplet is hard if its negative is no farther from the anchor than its positive is,
        semi-hard if it is farther by less than `margin`, and easy otherwise.
    margin : float, default=0.2
        That of the triplet loss, in Euclidean distance.
    max_triplets : int, default=10000
        The most to return. There are fewer, or none, if that is all there are.
    random_state : int, RandomState or None, default=None
        Seeds the draw.

    Returns
    -------
    triplets : ndarray of shape (n_triplets, 3)
        The row indices of an anchor, a positive and a negative.

    See Also
    --------
    MetricEmbedder : Learn embeddings from labels, pairs or triplets.

    Examples
    --------
    >>> mine_triplets([[0.0], [2.0], [2.5]], ["a", "a", "b"], "hard")
    array([[1, 0, 2]])
    """
    if not (isinstance(kind, str) and kind in KINDS):
        raise ValueError(f"kind must be one of {', '.join(map(repr, KINDS))}; got {kind!r}.")
    if not (isinstance(max_triplets, Integral) and max_triplets > 0):
        raise ValueError(f"max_triplets must be an integer >= 1; got {max_triplets!r}.")
    if is_dask(embeddings):
        raise ValueError("embeddings is a Dask collection. Call .compute() on it first.")
    margin = Triplet(margin).resolved().margin
    points = check_array(embeddings, dtype=(np.float64, np.float32), input_name="embeddings")
    labels = Labels(np.arange(len(points)), read_labels(y, len(points))[1])
    if lacking := labels.lacking():
        raise ValueError(
            f"y gives no {lacking} pair of rows. It needs two classes, and two rows that share one."
        )
    rng, wanted, found = np.random.default_rng(seed_of(random_state)), int(max_triplets), []
    blocks = labels.draw(1 if len(points) <= EXHAUSTIVE else -(-len(points) // BLOCK), rng)
    for done, (rows, codes) in enumerate(blocks):
        if most := -(-wanted // (len(blocks) - done)):
            found.append(rows[_mine(points[rows].astype(float), codes, kind, margin, most, rng)])
            wanted -= len(found[-1])
    return np.concatenate(found)


def _mine(
    points: Array, codes: Array, kind: str, margin: float, most: int, rng: np.random.Generator
) -> Array:
    """Number one block's triplets by counting them, draw some numbers, and look those up."""
    from .losses._ranking_kernels import count_triplets, gap_range, nth_negatives

    matrix, (positive, negative) = distances(points, points)[0], label_masks(codes)
    low, high = map(float, gap_range(kind, margin, matrix.dtype))
    counts = count_triplets(matrix, positive, negative, low, high)[0][positive].astype(np.int64)
    total, ends = int(counts.sum()), np.cumsum(counts)
    size = min(most, total)
    # NumPy shuffles all the numbers once it draws more than a fiftieth of them.
    needed = 80.0 * size + 8.0 * total * (50 * size > total)
    require_memory(needed, f"Mining {size:,} triplets", "Lower max_triplets.")
    numbers = rng.choice(total, size, replace=False)
    pairs = np.searchsorted(ends, numbers, side="right")
    anchors, positives = np.divmod(np.flatnonzero(positive)[pairs], len(points))
    triplets = np.column_stack([anchors, positives, numbers - (ends - counts)[pairs]])
    nth_negatives(matrix, negative, triplets, low, high)
    return triplets
