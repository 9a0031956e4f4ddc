"""A classifier's targets: class labels, a 0/1 matrix of labels, or a distribution for each row."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._arrays import all_true
from .._data.samples import Samples
from .._typing import Array
from ..losses import Loss, MulticlassLoss
from .features import is_missing
from .offsets import for_outputs


def factorise(y: Array) -> tuple[Array, Array]:
    """The sorted distinct labels, and each row's index into them."""
    kind = y.dtype.kind
    if kind == "O":
        return _factorise_objects(y)
    if kind in "Mm" and np.isnat(y).any():
        raise ValueError("Input y contains NaT (a missing label). Drop those rows.")
    if kind == "f":
        if not np.isfinite(y).all():
            fault = "NaN (a missing label)" if np.isnan(y).any() else "infinity"
            raise ValueError(f"Input y contains {fault}. Drop those rows.")
        if (fractions := y != np.rint(y)).any():
            raise ValueError(
                f"Unknown label type: continuous. y holds fractions such as {y[fractions][0]:g}, "
                "but this estimator needs class labels. Use a regressor, or bin the values."
            )
    if kind in "biuf" and len(y) and int(y.max()) - (low := int(y.min())) < 2**16 > abs(low):
        offsets = np.subtract(y, low, dtype=np.intp, casting="unsafe")
        present = np.bincount(offsets) > 0
        codes = offsets if all_true(present) else (np.cumsum(present) - 1)[offsets]
        return (present.nonzero()[0] + low).astype(y.dtype), codes
    return np.unique(y, return_inverse=True)


def _factorise_objects(y: Array) -> tuple[Array, Array]:
    items = y.tolist()
    try:
        distinct = set(items)
    except TypeError as error:
        raise ValueError(
            f"y must hold one label in each row: {error}. Turn lists of labels into a 0/1 matrix "
            "with MultiLabelBinarizer."
        ) from None
    if any(map(is_missing, distinct)):
        raise ValueError("Input y contains NaN or None (a missing label). Drop those rows.")
    try:
        labels = sorted(distinct)
    except TypeError:
        kinds = " and ".join(sorted({type(label).__name__ for label in distinct}))
        raise ValueError(f"y mixes labels of type {kinds}. Convert them to one type.") from None
    if floats := [label for label in labels if isinstance(label, float)]:
        factorise(np.array(floats))  # refuses fractions
    index = {label: i for i, label in enumerate(labels)}
    return np.fromiter(labels, object), np.fromiter(map(index.__getitem__, items), np.intp, len(y))


def declared_order(y: Any) -> list[Any] | None:
    """The categories of an ordered pandas Categorical or a Polars Enum, alone or as a frame's only
    column. None for any other y."""
    dtype = getattr(y, "dtype", None)
    if dtype is None and len(dtypes := list(getattr(y, "dtypes", ()))) == 1:
        dtype = dtypes[0]
    # pandas says whether its categories are ordered. Polars's are if they come as a Series.
    categories = getattr(dtype, "categories", None)
    ordered = getattr(dtype, "ordered", hasattr(categories, "to_list"))
    return categories.to_list() if categories is not None and ordered else None


def plain_labels(y: Any) -> Any:
    """Objects that are all numbers or all text, as a typed array. scikit-learn's splitters and
    metrics refuse such numbers, and sort such text slowly. Ordered categories stay."""
    if (array := np.asarray(y)).dtype != object or declared_order(y) is not None:
        return y
    types = set(map(type, array.flat))
    if all(issubclass(each, Real | np.bool_) for each in types) or types <= {str, np.str_}:
        return np.array(array.tolist())
    return y


def label_names(known: Array | None, *ys: Any) -> Array | None:
    """The names of a multi-label y's columns, which must be the same in all that have names."""
    for y in ys:
        names = list(getattr(y, "column_names", getattr(y, "columns", [])))
        if not (names and all(isinstance(name, str) for name in names)):
            continue
        if known is not None and known.dtype.kind == "O" and names != known.tolist():
            raise ValueError(
                f"The columns of y must be the model's labels, in the same order: "
                f"{known.tolist()[:20]}; got {names[:20]}."
            )
        known = np.array(names, object)
    return known


def flattened(y: Array) -> Array:
    """A single column of labels is a vector of labels."""
    return y[:, 0] if y.shape[1:] == (1,) else y


@dataclass(frozen=True)
class Tally:
    """The weight of each class. Those of two sets of rows combine with `+`."""

    labels: Array
    weights: Array
    n_rows: int  # that weigh something

    @classmethod
    def of(cls, samples: Samples) -> Tally:
        y, weights = flattened(samples.targets), samples.weights
        n_rows = int(np.count_nonzero(weights))
        if y.ndim == 2:
            return cls(np.arange(y.shape[1]), weights @ _numbers(y), n_rows)
        labels, codes = factorise(y)
        return cls(labels, np.bincount(codes, weights, len(labels)), n_rows)

    def __add__(self, other: Tally) -> Tally:
        if not (len(self.labels) and len(other.labels)):
            return self if len(self.labels) else other
        labels, codes = factorise(np.concatenate([self.labels, other.labels]))
        weights = np.bincount(codes, np.concatenate([self.weights, other.weights]))
        return Tally(labels, weights, self.n_rows + other.n_rows)


def _numbers(y: Array) -> Array:
    try:
        numbers = y if y.dtype.kind in "biuf" else y.astype(float)
    except (TypeError, ValueError):
        raise ValueError("A 2-D y must hold numbers, with none missing.") from None
    if not np.isfinite(numbers).all():
        raise ValueError("Input y contains NaN or infinity. Drop those rows.")
    return numbers


class ClassWeights(NamedTuple):
    """What a row's weight is multiplied by, for each class or label that it has and lacks."""

    present: Array
    absent: Array
    by_label: bool  # if so, a row has a weight for each label, and not one in all
    ordered: bool = False  # if so, `present` is in the classes' order, and outputs are thresholds

    @classmethod
    def balancing_labels(cls, shares: Array) -> ClassWeights:
        """For labels that these shares of the weight have. Each label's total stays as it was."""
        mixed = (shares > 0) & (shares < 1 - 1e-12)
        shares = np.where(mixed, shares, 0.5)
        return cls(0.5 / shares, 0.5 / (1 - shares), True)

    def of(self, positive: Array) -> Array:
        """The factors of rows, from a 0/1 array of shape (outputs, rows)."""
        if self.by_label:
            return np.where(positive > 0, self.present[:, None], self.absent[:, None])
        if self.ordered:
            return self.present[np.count_nonzero(positive, axis=0)]
        if len(positive) == 1:
            return np.where(positive[0] > 0, self.present[1], self.present[0])
        return self.present @ positive


def class_weights(
    option: Any, classes: Array, totals: Array | None, multilabel: bool
) -> ClassWeights | None:
    """From `class_weight`. `totals` is each class's weight in the data, if that is known."""
    if option is None:
        return None
    if multilabel and isinstance(option, dict):
        raise ValueError(
            "A dict as class_weight is ambiguous for a multi-label y. Use sample_weight or, "
            "in fit, class_weight='balanced'."
        )
    factors = _class_factors(option, classes, totals)
    if totals is not None and multilabel:
        return ClassWeights.balancing_labels(totals)
    if totals is not None and np.count_nonzero(factors * totals) < 2:
        raise ValueError(
            "class_weight leaves only one class of any weight, or gives all weight zero."
        )
    return ClassWeights(factors, np.zeros_like(factors), by_label=False)


def _class_factors(option: Any, classes: Array, totals: Array | None) -> Array:
    if isinstance(option, str):
        if totals is None:
            raise ValueError(
                "class_weight='balanced' needs all the labels, which partial_fit does not see. "
                "Pass a dict, such as one made with sklearn.utils.compute_class_weight."
            )
        return totals.sum() / (len(totals) * np.where(totals > 0, totals, np.inf))
    labels = classes.tolist()
    # A fold may lack a class, so keys to spare are an error only if a class also lacks its key.
    if (unknown := [key for key in option if key not in labels]) and not set(labels) <= set(option):
        raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
    if not all(
        isinstance(factor, Real) and 0 <= float(factor) < np.inf for factor in option.values()
    ):
        raise ValueError(f"class_weight must hold finite weights >= 0; got {option}.")
    return np.array([option.get(label, 1) for label in labels], float)


@dataclass(frozen=True)
class LabelCoding:
    """From labels to the targets that a loss takes."""

    classes: Array
    multilabel: bool
    loss: Loss
    factors: Array | None = None

    @property
    def n_outputs(self) -> int:
        single = len(self.classes) == 2 and not (
            self.multilabel or isinstance(self.loss, MulticlassLoss)
        )
        return 1 if single else len(self.classes)

    def encode(self, samples: Samples) -> Samples:
        y, weights, offset = flattened(samples.targets), samples.weights, samples.offset
        if offset is not None:
            offset = for_outputs(offset, self.n_outputs, competing=not self.multilabel)
        if y.ndim == 2 or self.multilabel:
            targets = self._matrix(y)
            if self.factors is not None:
                weights = weights * (targets @ self.factors)
            return Samples(samples.matrix, targets, weights, offset)
        codes, weights = self.codes_and_weights(y, weights)
        if isinstance(self.loss, MulticlassLoss) and not self.loss.soft_labels:
            return Samples(samples.matrix, codes, weights, offset)
        chosen = (np.arange(len(self.classes))[-self.n_outputs :, None] == codes).T
        return Samples(samples.matrix, self.from_mask(chosen), weights, offset)

    def codes_and_weights(self, y: Array, weights: Array) -> tuple[Array, Array]:
        """Each label's index into the classes, and its row's weight with that of its class."""
        codes = self._codes(y, weights)
        return codes, weights if self.factors is None else weights * self.factors[codes]

    def strata(self, targets: Array) -> Array:
        """Each row's class, or likeliest class, from its encoded targets. 0 with several labels."""
        if self.multilabel:
            return np.zeros(len(targets), np.intp)
        if targets.ndim == 1:
            return targets
        return targets.argmax(axis=1) if targets.shape[1] > 1 else (targets[:, 0] > 0).astype(int)

    def from_mask(self, mask: Array) -> Array:
        # Small integers save memory on large data; floats save conversions on small data.
        targets = mask.astype(np.int8 if mask.size > 2**20 else float, order="F")
        return targets if isinstance(self.loss, MulticlassLoss) else 2 * targets - 1

    def _codes(self, y: Array, weights: Array) -> Array:
        if y.dtype == self.classes.dtype and y.dtype.kind != "O":  # objects may not be comparable
            binary = len(self.classes) == 2  # a search would miss a branch in every other row
            codes = 1 * (y == self.classes[1]) if binary else self.classes.searchsorted(y)
            if all_true(self.classes.take(codes, mode="clip") == y):
                return codes
        (labels, codes), known = factorise(y), self.classes.tolist()
        index = {label: i for i, label in enumerate(known)}
        codes = np.array([index.get(label, -1) for label in labels.tolist()], np.intp)[codes]
        if (unknown := (codes < 0) & (weights > 0)).any():
            raise ValueError(
                f"y holds the label {y[unknown][:1].tolist()[0]!r}, which is not among the model's "
                f"classes, {known[:20]}."
            )
        return np.maximum(codes, 0)

    def _matrix(self, y: Array) -> Array:
        if y.shape[1:] != self.classes.shape or not (
            self.multilabel or getattr(self.loss, "soft_labels", False)
        ):
            raise ValueError(
                f"y has shape {y.shape}, which is not of the kind that the model was fitted on: "
                f"{len(self.classes)} {'labels in a 0/1 matrix' if self.multilabel else 'classes'}."
            )
        y = _numbers(y)
        if self.multilabel:
            if (other := (y != 0) & (y != 1)).any():
                raise ValueError(
                    f"A multi-label y holds only 0 and 1; got {y[other][0]:g}. For a distribution "
                    "in each row use loss='cross_entropy' or 'kl_divergence'; for several "
                    "multi-class targets use MultiOutputClassifier."
                )
            return self.from_mask(y == 1)
        sums = y.sum(axis=1, keepdims=True, dtype=float)
        if (wrong := (np.abs(sums[:, 0] - 1) > 1e-3) | (y < 0).any(axis=1)).any():
            raise ValueError(
                f"With loss {self.loss!r}, each row of a 2-D y is a distribution: no negative "
                f"values, and a sum of 1. Row {wrong.argmax()} is {y[wrong.argmax()][:8]}. For a "
                "multi-label y, use a margin loss such as 'logistic' or 'hinge'."
            )
        return np.asfortranarray(y / sums)
