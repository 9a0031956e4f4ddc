"""Which losses and alphas a search was asked to try, and what it calls them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from sklearn.base import clone, is_classifier

from ..losses import Ordinal
from .folds import Outcome

CLASSIFIER_LOSSES = ("logistic", "hinge", "squared_hinge", "huber")
REGRESSOR_LOSSES = ("squared_error", "huber", "absolute_error")


@dataclass
class Candidate:
    """One loss at one alpha, with its outcome on each fold so far."""

    name: str
    loss: Any
    alpha: Any  # "auto" only for a loss that cannot be fitted, and so has no range
    outcomes: list[Outcome] = field(default_factory=list)


def loss_names(losses: Iterable[Any]) -> list[str]:
    """A distinct name for each loss."""
    names: list[str] = []
    for loss in losses:
        name = stem = loss if isinstance(loss, str) else getattr(loss, "__name__", repr(loss))
        copies = 1
        while name in names:
            copies += 1
            name = f"{stem} ({copies})"
        names.append(name)
    return names


def _as_list(values: Any) -> list[Any]:
    """The items of a sequence; none for anything else, such as one name or number."""
    sized = hasattr(values, "__len__") and getattr(values, "ndim", 1) == 1
    return list(values) if sized and not isinstance(values, str | Mapping) else []


def keeps_own_loss(losses: Any, model: Any) -> bool:
    """Whether the model's loss is the only one to try.

    A regressor's loss says what is predicted, such as a quantile. The default losses all predict
    the middle of y, so they can stand in for each other but not for another loss.
    """
    is_default = isinstance(model.loss, str) and model.loss in REGRESSOR_LOSSES
    return losses is None and not is_classifier(model) and not is_default


def read_losses(losses: Any, model: Any, scored_by_loss: bool) -> list[Any]:
    """Losses cannot be compared by their own values, so none are added if `scored_by_loss`."""
    if keeps_own_loss(losses, model) or (losses is None and scored_by_loss):
        losses = [model.loss]
    if losses is None:
        losses = CLASSIFIER_LOSSES if is_classifier(model) else REGRESSOR_LOSSES
        if isinstance(model.loss, Ordinal) or model.loss == "ordinal":  # the others ignore order
            losses = (model.loss, *losses)
    if not (found := _as_list(losses)):
        raise ValueError(
            "losses must be None or a list of names, loss objects or functions, such as "
            f"['huber', my_loss]; got {losses!r}."
        )
    return clone(found, safe=False)


def read_alphas(alphas: Any) -> list[float]:
    found = _as_list(alphas)
    if not found or not all(isinstance(a, Real) and 0 <= float(a) < math.inf for a in found):
        raise ValueError(
            f"alphas must be None or a list of numbers >= 0, such as [0.1, 0.01]; got {alphas!r}."
        )
    return [float(alpha) for alpha in found]
