"""A classifier's `Targets`: the classes in y, and the form in which a loss takes them."""

from __future__ import annotations

from dataclasses import replace

from .._calculus.base import Calculus
from .._calculus.label import calculus_of_labels
from .._calculus.multiclass import MulticlassCalculus
from .._calculus.scalar import ScalarCalculus
from .._data.samples import Dataset, Samples
from .._input.class_order import ThresholdCoding, ranks_of
from .._input.labels import ClassWeights, LabelCoding, Tally
from .._memory import TooLargeError, require_memory
from .._task.label_weights import LabelWeighted
from .._task.units import Units
from .._typing import Array
from ..losses import Loss, MulticlassLoss, Ordinal
from ..losses.base import is_general
from .base import Attributes
from .supervised import Targets

SCORE_BYTES = 32.0  # what training holds for each class of each row


def classes_in(data: Dataset, ndim: int) -> tuple[Array, Array]:
    """The classes of a y with `ndim` dimensions, and the weight of each."""
    tally = data.total(Tally.of)
    # A class whose rows all weigh zero is as absent as if they had been dropped.
    kept = (tally.weights > 0) | (ndim == 2)
    classes, n_rows = tally.labels[kept], data.shape[0]
    if ndim == 1 and len(classes) > max(2000, 0.9 * tally.n_rows):
        raise TooLargeError(
            f"y has {len(classes):,} classes in {tally.n_rows:,} rows, and training would need "
            f"{SCORE_BYTES * len(classes) * n_rows / 1e9:,.1f} GB of memory for their scores. "
            "Is y an ID column, or a quantity for a regressor?"
        )
    if isinstance(data, Samples):
        remedy = "Is y an ID column? If not, use partial_fit on batches."
        require_memory_for_scores(len(classes), n_rows, remedy)
    return classes, tally.weights[kept]


def require_memory_for_scores(n_classes: int, n_rows: int, remedy: str) -> None:
    purpose = f"Scoring {n_classes:,} classes on {n_rows:,} rows"
    require_memory(SCORE_BYTES * n_classes * n_rows, purpose, remedy)


def coded_targets(
    loss: Loss,
    classes: Array,
    multilabel: bool,
    factors: ClassWeights | None,
    attributes: Attributes,
) -> Targets:
    """Those of an ordinal loss are for one threshold, until they are put `in_order`."""
    if isinstance(loss, Ordinal):
        targets = coded_targets(loss.two_class_loss, classes[:2], False, None, attributes)
        return replace(targets, class_weights=factors, ordered=True)
    loss = loss if multilabel else loss.for_classes(len(classes))
    coding = LabelCoding(
        classes, multilabel, loss, factors.present if factors and not multilabel else None
    )
    calculus: Calculus
    if isinstance(loss, MulticlassLoss):
        calculus = MulticlassCalculus(loss, len(classes))
    elif is_general(loss):
        calculus = calculus_of_labels(loss, cut_at_zero=multilabel or len(classes) == 2)
    else:
        calculus = ScalarCalculus(loss)
    units = Units(loss_scale=calculus.height)
    weighted: Calculus = calculus
    if factors and factors.by_label:  # `encode` can put only the other kind on whole rows
        weighted = LabelWeighted(calculus, factors.present, factors.absent)
    return Targets(
        coding.encode,
        weighted,
        coding.n_outputs,
        units,
        attributes,
        coding.strata,
        class_weights=factors,
    )


def in_order(targets: Targets, classes: Array, order: Array) -> Targets:
    """The targets of an ordinal loss, with an output for each threshold."""
    ranks, factors = ranks_of(classes, order), targets.class_weights
    labels = LabelCoding(classes, False, targets.calculus.loss, factors and factors.present)
    coding = ThresholdCoding(labels, ranks)
    by_rank = factors and factors._replace(present=factors.present[ranks.argsort()], ordered=True)
    return replace(
        targets,
        encode=coding.encode,
        n_outputs=len(classes) - 1,
        attributes=targets.attributes | {"class_order_": order},
        strata=coding.strata,
        class_weights=by_rank,
    )
