"""How a fit or a search went."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from ._fitted import final_model
from ._style import COLOURS, DASHES, GREY, MARKERS, add_legend, axes, label_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def training_curves(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the training objective and any validation loss, and mark the iteration that was kept.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator of this package, or a pipeline or search that holds one.
    ax : Axes, default=None

    Returns
    -------
    ax : Axes
    """
    model, ax = final_model(estimator)[0], axes(ax)
    curves = {"training objective (with penalty)": model.loss_curve_}
    if getattr(model, "validation_loss_curve_", None):
        curves["validation loss"] = model.validation_loss_curve_
    lines, names, step = [], list(curves), "iteration" if model.solver_ == "lbfgs" else "epoch"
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


def search_scores(search: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a search's mean score against alpha for each loss, with a large marker at its best.

    A band reaches one standard error of the folds' scores to each side.

    Parameters
    ----------
    search : LossSearchCV
        Fitted.
    ax : Axes, default=None

    Returns
    -------
    ax : Axes
    """
    check_is_fitted(search)
    if not hasattr(search, "metric_"):
        raise ValueError(f"search must be a fitted LossSearchCV; got {type(search).__name__}.")
    table, metric, ax = search.cv_results_, search.metric_, axes(ax)
    alphas = table[next(key for key in table if key[:6] == "param_" and key.endswith("alpha"))]
    means = table[f"mean_test_{metric}"]
    errors = table[f"std_test_{metric}"] / np.sqrt(max(search.n_splits_ - 1, 1))
    lines, names = [], []
    styles = zip(cycle(COLOURS), cycle(DASHES), cycle(MARKERS))
    for name, (colour, dashes, marker) in zip(dict.fromkeys(table["loss_name"].tolist()), styles):
        rows = np.flatnonzero(table["loss_name"] == name)
        best = rows[table[f"rank_test_{metric}"][rows].argmin()]
        rows = rows[np.argsort(alphas[rows])]
        x, mean, error = alphas[rows], means[rows], errors[rows]
        lines += ax.plot(x, mean, color=colour, linestyle=dashes, marker=marker, ms=4, lw=2)
        ax.fill_between(x, mean - error, mean + error, color=colour, alpha=0.1, linewidth=0)
        ax.scatter(alphas[best], means[best], 90, colour, marker=marker, edgecolors="k", zorder=3)
        names.append(f"{name}: {'failed' if np.isnan(means[best]) else f'{means[best]:.4g}'}")
    if not (alphas == 0).any():
        ax.set_xscale("log")
    elif (alphas > 0).any():
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min())
    if metric == "score" and search.scoring is None:
        metric = "accuracy" if is_classifier(search) else "R²"
    elif metric == "score" and isinstance(search.scoring, str):
        metric = search.scoring
    label_axes(ax, "alpha (strength of the penalty)", f"cross-validated {metric}")
    add_legend(ax, lines, names)
    return ax
