"""Which losses and alphas a search tries, and what it calls them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from ..linear import LinearLossClassifier, LinearLossRegressor
from ..losses import MulticlassLoss

CLASSIFIER_LOSSES = ("logistic", "hinge", "squared_hinge", "huber")
REGRESSOR_LOSSES = ("squared_error", "huber", "absolute_error")
# Multiples of what alpha="auto" resolves to. The strongest comes first, so it wins a tie.
LINEAR_MULTIPLES = (1e3, 1e2, 1e1, 1.0, 1e-1, 1e-2, 1e-3)
NETWORK_MULTIPLES = (1e2, 1e1, 1.0, 1e-1)


def is_linear(model: Any) -> bool:
    return isinstance(model, LinearLossClassifier | LinearLossRegressor)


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


def read_losses(losses: Any, model: Any) -> list[Any]:
    if losses is None:
        return list(CLASSIFIER_LOSSES if is_classifier(model) else REGRESSOR_LOSSES)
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


def default_alphas(model: Any, loss: Any, X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """Multiples of the `alpha_` that "auto" gives this loss.

    It depends on the targets and weights, and for a network on the number of columns up to 15, so
    one step on blank columns finds it.
    """
    probe = clone(model).set_params(
        loss=loss, alpha="auto", solver="auto", max_iter=1, tol=0, early_stopping=False, verbose=0
    )
    width = 1 if is_linear(model) else min(math.prod(getattr(X, "shape", (0, 15))[1:]), 15)
    try:
        probe.set_callbacks().fit(np.zeros((np.shape(y)[0], width)), y, sample_weight)
    except Exception:  # the fits on the folds meet the same fault, and report it
        return ["auto"]
    multiples = LINEAR_MULTIPLES if is_linear(model) else NETWORK_MULTIPLES
    # Rounded, so that the order in which weights were summed does not show.
    return [float(f"{multiple * probe.alpha_:.6g}") for multiple in multiples]


def columns(paths: list[tuple[Any, list[Any]]], prefix: str) -> dict[str, Any]:
    """The entries of `cv_results_` that say what each candidate is."""
    names = loss_names(loss for loss, _ in paths)
    rows = [(name, loss, alpha) for name, (loss, alphas) in zip(names, paths) for alpha in alphas]
    return {
        "loss_name": np.array([name for name, _, _ in rows]),
        f"param_{prefix}loss": np.fromiter((loss for _, loss, _ in rows), object),
        f"param_{prefix}alpha": np.array([np.nan if a == "auto" else a for _, _, a in rows]),
        "params": [{f"{prefix}alpha": alpha, f"{prefix}loss": loss} for _, loss, alpha in rows],
    }


def runs_to_optimum(model: Any) -> bool:
    """Whether, under a convex loss, the model ends at the same place wherever it starts."""
    return (
        is_linear(model)
        and model.solver in ("auto", "lbfgs")
        and not model.early_stopping
        and model.max_iter is None
        and (model.tol is None or (isinstance(model.tol, Real) and 0 < float(model.tol) <= 1e-4))
    )


def gains_from_warm_start(fitted: Any) -> bool:
    """Whether `loss_` is convex, as far as a grid shows, and declares no kink.

    A kink's solver spends its time on multipliers, which a warm start does not carry over.
    """
    loss = fitted.loss_
    if isinstance(loss, MulticlassLoss):
        return loss.log_likelihood
    if loss.prox is not None and loss.curvature is None:
        return False
    points = np.sinh(np.linspace(-4, 4, 161)) * getattr(fitted, "target_scale_", 1.0)
    slopes = np.diff(loss.formula("value")(points)) / np.diff(points)
    return bool((np.diff(slopes) >= -1e-9 * np.abs(slopes[1:]) - 1e-12 * abs(slopes[80])).all())
