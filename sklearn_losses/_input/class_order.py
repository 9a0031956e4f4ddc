"""The order of a classifier's classes, for a loss that needs one, and the targets that follow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from .._data.samples import Samples
from .._task.ordering import lies_above
from .._typing import Array
from .features import is_dask
from .labels import LabelCoding, declared_order, flattened
from .offsets import for_outputs


def class_order(classes: Array, known: Array | None, sources: Sequence[Any]) -> Array | None:
    """The sorted `classes`, from the lowest to the highest. The `known` order and those that the
    `sources` declare must all agree. None if there are none."""
    for source in sources:
        if (declared := _categories(source)) is None:
            continue
        places = {label: place for place, label in enumerate(declared)}
        if known is None and (absent := [c for c in classes.tolist() if c not in places]):
            raise ValueError(f"The classes {absent[:20]} are not among y's ordered categories.")
        if known is None:
            known = classes[np.argsort([places[label] for label in classes.tolist()])]
        elif (np.diff([places[label] for label in known.tolist() if label in places]) < 0).any():
            raise ValueError(
                f"The categories of y are in the order {declared[:20]}, but the model's classes "
                f"are in the order {known.tolist()[:20]}. Reorder them, or fit a new model."
            )
    return known


def _categories(y: Any) -> list[Any] | None:
    if not is_dask(y) or declared_order(y) is None:
        return declared_order(y)
    column = y.iloc[:, 0] if y.ndim == 2 else y
    return declared_order(column.cat.as_known())  # Dask may not have looked at them yet


def natural_order(classes: Array) -> Array:
    """Numbers and times are in order once they are sorted. Text is not."""
    if classes.dtype.kind in "biufmM" or all(isinstance(label, Real) for label in classes):
        return classes
    raise ValueError(
        f"An ordinal loss needs the order of the classes, and labels such as "
        f"{classes.tolist()[:5]} have none. Pass y as pandas.Categorical(y, categories=[lowest, "
        "..., highest], ordered=True), as a Polars Enum, or as numbers."
    )


def ranks_of(classes: Array, order: Array) -> Array:
    """The place in `order` of each of the sorted `classes`."""
    places = {label: place for place, label in enumerate(order.tolist())}
    return np.array([places[label] for label in classes.tolist()])


@dataclass(frozen=True)
class ThresholdCoding:
    """From labels to a sign for each threshold: +1 where the row's class lies above it."""

    labels: LabelCoding
    ranks: Array

    def encode(self, samples: Samples) -> Samples:
        y, offset, n_thresholds = flattened(samples.targets), samples.offset, len(self.ranks) - 1
        if y.ndim == 2:
            raise ValueError(
                f"An ordinal loss needs one label for each row; y has shape {y.shape}."
            )
        codes, weights = self.labels.codes_and_weights(y, samples.weights)
        above = lies_above(self.ranks[codes], n_thresholds).T
        if offset is not None:
            offset = np.asfortranarray(for_outputs(offset, 1).repeat(n_thresholds, axis=1))
        return Samples(samples.matrix, self.labels.from_mask(above), weights, offset)

    @staticmethod
    def strata(targets: Array) -> Array:
        """Each row's place in the order."""
        return np.count_nonzero(targets > 0, axis=1)
