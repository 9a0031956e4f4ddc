"""How a fit went."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._search.wrappers import final_model
from ._style import COLOURS, DASHES, GREY, add_legend, axes, label_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STOCHASTIC_SOLVERS = ("sgd", "sdca", "adam")  # their curves have a point for each pass over X


def training_curves(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the training objective and any validation loss, and mark the iteration that was kept.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator of this package, or a pipeline or search that holds one.
    ax : Axes, default=None
        Where to draw. `None` makes a new figure.

    Returns
    -------
    ax : Axes
        The axes that were drawn on.
    """
    model, ax = final_model(estimator)[0], axes(ax)
    curves = {"training objective (with penalty)": model.loss_curve_}
    if getattr(model, "validation_loss_curve_", None):
        curves["validation loss"] = model.validation_loss_curve_
    lines, names = [], list(curves)
    step = "epoch" if model.solver_ in STOCHASTIC_SOLVERS else "iteration"
    for curve, colour, dashes in zip(curves.values(), COLOURS, DASHES):
        steps, marker = np.arange(len(curve)) + 1, "o" if len(curve) < 30 else ""
        lines += ax.plot(steps, curve, color=colour, linestyle=dashes, marker=marker, ms=4, lw=2)
    if best := getattr(model, "best_iteration_", None):
        lines.append(ax.axvline(best, color=GREY, linestyle=":"))
        names.append(f"kept: {step} {best}")
    values = np.concatenate(list(curves.values()))
    if values.max() > 30 * values.min() > 0:
        ax.set_yscale("log")
    ax.locator_params(axis="x", integer=True)
    label_axes(ax, step, "loss")
    add_legend(ax, lines, names)
    return ax
