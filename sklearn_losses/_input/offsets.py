"""The offset: a known part of each row's score, which the model adds to its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.matrix import as_matrix
from .._data.samples import Dataset, Samples
from .._typing import Array


def read_offset(offset: Any, n_rows: int, name: str = "offset") -> Array:
    """Finite floats of shape (n_rows, 1) or (n_rows, outputs)."""
    if np.ma.is_masked(offset):
        raise ValueError(f"{name} has masked (missing) values. Drop those rows.")
    try:
        if np.iscomplexobj(offset):
            raise TypeError("got complex numbers")
        array = np.asarray(offset, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers, with none missing: {error}.") from None
    array = np.full(n_rows, array) if array.ndim == 0 else array
    if array.ndim > 2 or len(array) != n_rows:
        raise ValueError(
            f"{name} has shape {array.shape}; expected one number, or ({n_rows},) for one in each "
            f"row, or ({n_rows}, n_outputs)."
        )
    if not np.isfinite(array).all():
        raise ValueError(
            f"{name} contains NaN or infinity, as the logarithm of an exposure of 0 does. Drop "
            "those rows."
        )
    return array[:, None] if array.ndim == 1 else array


def for_outputs(offset: Array, n_outputs: int, competing: bool = False) -> Array:
    """A column for each output. One column serves them all, unless they are `competing` classes."""
    width = offset.shape[1]
    if width != n_outputs and (width != 1 or (competing and offset.any())):
        shared = "" if competing or n_outputs == 1 else ", or one for all"
        raise ValueError(
            f"offset needs a column for each of the model's {n_outputs} scores{shared}; it has "
            f"{width}." + " An offset_column, being one, cannot serve here." * competing
        )
    return np.asfortranarray(np.broadcast_to(offset, (len(offset), n_outputs)))


def for_scores(offset: Array, n_scores: int) -> Array:
    """A column for each score of one loss. One column is the first's: an exposure is no spread."""
    if offset.shape[1] not in (1, n_scores):
        raise ValueError(
            f"offset needs one column, for the first score, or one for each of the loss's scores, "
            f"which is {n_scores}; it has {offset.shape[1]}."
        )
    return np.pad(offset, [(0, 0), (0, n_scores - offset.shape[1])])


@dataclass(frozen=True)
class OffsetColumn:
    """A column of X that is an offset: of every score or, as in `for_scores`, of the first only."""

    position: int
    first_only: bool

    def split(self, X: Any, offset: Array | None = None) -> tuple[Any, Array]:
        """A copy of X without the column, and the column plus any other offset."""
        position = self.position
        column = as_matrix(X).dense_cells(slice(None), np.array([position]))
        column = read_offset(column, X.shape[0], "The offset_column of X")
        if isinstance(X, np.ndarray):
            others = np.concatenate([X[:, :position], X[:, position + 1 :]], axis=1)
        else:
            others = X[:, np.delete(np.arange(X.shape[1]), position)]
        if offset is None:
            return others, column
        return others, offset + (for_scores(column, offset.shape[1]) if self.first_only else column)

    def moved_out_of(self, data: Dataset) -> Any:
        """The data set in which the column has left X, to join the offset."""
        split = data.map(self._split_samples)
        if isinstance(split, Samples):
            return split
        return replace(split, shape=(data.shape[0], data.shape[1] - 1))

    def _split_samples(self, samples: Samples) -> Samples:
        X, offset = self.split(samples.matrix.X, samples.offset)
        return Samples(as_matrix(X), samples.targets, samples.weights, offset)

    def through(self, predict: Callable[..., Array], X: Any, offset: Array | None = None) -> Array:
        """`predict` of the other columns, with this one as an offset."""
        return predict(*self.split(X, offset))

    def weights(self, n_scores: int) -> Array:
        return np.eye(n_scores)[0] if self.first_only else np.ones(n_scores)
