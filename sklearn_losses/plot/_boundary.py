"""A classifier's regions on two features."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from .._typing import Array
from ._fitted import class_indices, read_targets
from ._style import COLOURS, GREY, MARKERS, RED, add_legend, axes, label_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def decision_boundary(
    estimator: Any, X: Any, y: Any, *, grid_resolution: int = 300, ax: Axes | None = None
) -> Axes:
    """Draw a classifier's regions on two features, with misclassified points ringed in red.

    The band is where the chosen class leads by a margin of less than 1.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier, or a pipeline or search that holds one.
    X : array-like or DataFrame of shape (n_samples, 2)
        The points to draw.
    y : array-like of shape (n_samples,)
        Their classes.
    grid_resolution : int, default=300
        The number of grid points along each axis.
    ax : Axes, default=None
        Where to draw. `None` makes a new figure.

    Returns
    -------
    ax : Axes
        The axes that were drawn on.
    """
    check_is_fitted(estimator)
    if not is_classifier(estimator) or np.ndim(predicted := estimator.predict(X)) != 1:
        raise ValueError(
            f"estimator must be a classifier with one label for each row; got {estimator!r}."
        )
    if np.shape(X)[1:] != (2,):
        raise ValueError(
            f"X must have 2 columns; got shape {np.shape(X)}. Fit a model on two features, or on "
            "two components of a PCA."
        )
    points = np.asarray(X.toarray() if hasattr(X, "toarray") else X, float)
    y, classes = read_targets(y, len(points)), estimator.classes_
    index = class_indices(classes, y)
    low, high = points.min(axis=0), points.max(axis=0)
    pad = np.where(high > low, 0.08 * (high - low), 1.0)
    xx0, xx1 = np.meshgrid(*np.linspace(low - pad, high + pad, grid_resolution).T)
    grid: Any = np.column_stack([xx0.ravel(), xx1.ravel()])
    names = ["feature 0", "feature 1"]
    if hasattr(X, "column_names"):  # Arrow, whose `columns` are the data
        names = X.column_names
        grid = type(X).from_pydict(dict(zip(names, grid.T)))
    elif hasattr(X, "columns"):
        names = list(X.columns)
        grid = type(X)(dict(zip(names, grid.T)))
    scores = estimator.decision_function(grid).reshape(*xx0.shape, -1)
    if scores.shape[2] == 1:
        scores = np.concatenate([np.zeros_like(scores), scores], axis=2)
    ranked = np.sort(scores, axis=2)
    lead = ranked[..., -1] - ranked[..., -2]

    ax = axes(ax)
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch
    from sklearn.inspection import DecisionBoundaryDisplay

    colours = [colour for colour, _ in zip(cycle(COLOURS), classes)]
    display = DecisionBoundaryDisplay(xx0=xx0, xx1=xx1, n_classes=2, response=scores.argmax(axis=2))
    # As two classes, whatever their number: the display then takes the colours as they are given.
    shades = {"cmap": ListedColormap(colours), "vmin": 0, "vmax": len(classes) - 1}
    display.plot("pcolormesh", ax=ax, alpha=0.15, **shades)
    ax.contourf(xx0, xx1, lead, [-1, 1], colors=[GREY], alpha=0.15)
    _contour(ax, xx0, xx1, lead - 1, colors=GREY, linestyles="--", linewidths=0.8)
    for k in range(len(classes) if len(classes) > 2 else 1):
        ahead = scores[..., k] - np.delete(scores, k, axis=2).max(axis=2)
        _contour(ax, xx0, xx1, ahead, colors="black", linewidths=1.3)
    (x0, x1), size = points.T, np.clip(4400 / len(points), 6, 70)
    handles: list[Any] = [
        ax.scatter(x0[index == k], x1[index == k], size, colour, marker=marker, ec="w", lw=0.4)
        for k, (colour, marker) in enumerate(zip(colours, cycle(MARKERS)))
    ]
    wrong = index != class_indices(classes, predicted)
    handles.append(
        ax.scatter(x0[wrong], x1[wrong], 4 * size, facecolors="none", edgecolors=RED, lw=1.5)
    )
    handles.append(Patch(facecolor="#DDDDDD", edgecolor=GREY, linestyle="--"))
    label_axes(ax, str(names[0]), str(names[1]))
    entries = [*map(str, classes), f"misclassified ({wrong.sum():,})", "margin < 1"]
    columns = 4 if len(classes) == 2 else 3
    add_legend(ax, handles, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns)
    return ax


def _contour(ax: Axes, xx0: Array, xx1: Array, values: Array, **style: Any) -> None:
    if values.min() < 0 < values.max():
        ax.contour(xx0, xx1, values, [0], **style)
