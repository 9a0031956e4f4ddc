"""Pictures of losses, fitted models and searches. They need Matplotlib, the `plot` extra.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._search.candidates import CLASSIFIER_LOSSES, loss_names
from ._typing import Array
from .losses import (
    Loss,
    MarginFunction,
    MarginLoss,
    MulticlassLoss,
    ResidualFunction,
    ResidualLoss,
    get,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["decision_boundary", "loss_curves", "margins", "search_scores", "training_curves"]

# From Okabe and Ito's palette for colour-blind readers. Dashes and markers repeat the distinction.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", "-.", (0, (1, 1)), (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "os^DvP*<>h"
_RED, _GREY = "#D7191C", "#555555"
_MARGIN, _RESIDUAL = "margin, y · f(x)", "residual, y \N{MINUS SIGN} f(x)"


def loss_curves(
    losses: Any = None,
    *,
    against: str = "auto",
    limits: tuple[float, float] = (-3, 3),
    ax: Axes | None = None,
) -> Axes:
    """Draw losses against the margin, with the zero-one step, or against the residual.

    Parameters
    ----------
    losses : list of str, Loss or callable, default=None
        `None` is "logistic", "hinge", "squared_hinge" and "huber". A multi-class loss is drawn
        for two classes, whose scores differ by the margin.
    against : {"auto", "margin", "residual"}, default="auto"
        "auto" is the residual if all are residual losses. It also says what a bare function takes.
    limits : tuple of float, default=(-3, 3)
        The range of the horizontal axis.
    ax : Axes, default=None

    Returns
    -------
    ax : Axes

    Examples
    --------
    >>> loss_curves(["hinge", "logistic"]).get_xlabel()
    'margin, y · f(x)'
    """
    if against not in ("auto", "margin", "residual"):
        raise ValueError(f"against must be 'auto', 'margin' or 'residual'; got {against!r}.")
    if np.shape(limits) != (2,) or not limits[0] < limits[1]:
        raise ValueError(f"limits must be (low, high) with low < high; got {limits!r}.")
    losses = CLASSIFIER_LOSSES if losses is None else losses
    losses = [losses] if isinstance(losses, str) or callable(losses) else list(losses)
    if not losses:
        raise ValueError("losses is empty. Pass names, loss objects or functions, or None.")
    found = [get(loss) if isinstance(loss, str) else loss for loss in losses]
    if against == "auto":
        known = [loss for loss in found if isinstance(loss, Loss)]
        residual = bool(known) and all(isinstance(loss, ResidualLoss) for loss in known)
    else:
        residual = against == "residual"
    points = np.linspace(*limits, 601)
    curves = [_curve(loss, points, residual) for loss in found]

    ax, lines, names = _axes(ax), [], loss_names(losses)
    for values, colour, dashes in zip(curves, cycle(_COLOURS), cycle(_DASHES)):
        lines += ax.plot(points, values, color=colour, linestyle=dashes, linewidth=2)
    if not residual and "zero_one" not in names:
        lines.append(_zero_one_step(ax, *limits))
        names.append("zero-one")
    # One steep loss must not flatten the others.
    tops = [np.max(values, where=np.isfinite(values), initial=0) for values in curves]
    top = max(min(max(tops), 1.5 * min(tops) + 1), 0 if residual else 1.2) or 1
    low = min(np.min(values, where=np.isfinite(values), initial=0) for values in curves)
    ax.set(xlim=limits, ylim=(low - 0.03 * top, 1.03 * top))
    _label(ax, _RESIDUAL if residual else _MARGIN, "loss")
    _legend(ax, lines, names, loc="upper center" if residual else "upper right")
    return ax


def margins(estimator: Any, X: Any, y: Any, *, bins: int = 40, ax: Axes | None = None) -> Axes:
    """Draw a histogram of a model's margins, or a regressor's residuals, under its loss curve.

    Where one model scores all the classes together, a row's margin is its true class's score less
    the best other, and the curve is the loss between two classes. Where each class or label has
    its own output against the rest, each row has a margin for each.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier or regressor of this package, or a pipeline or search that holds one.
    X, y : array-like
        The rows to show, and their targets.
    bins : int, default=40
    ax : Axes, default=None
        Takes the loss. The counts go on a twin of it.

    Returns
    -------
    ax : Axes
    """
    model, X = _final_model(estimator, X)
    scores, residual = np.asarray(model.raw_predict(X), float), not is_classifier(model)
    y = _targets(y, len(scores))
    values = (y.reshape(scores.shape) - scores if residual else _margins(model, scores, y)).ravel()
    low, high = values.min(), values.max()
    low, high = (min(low, 0), max(high, 0)) if residual else (min(low, -1.5), max(high, 1.5))
    width = (high - low) / bins or 1.0
    # A bar ends at zero, so none mixes right with wrong.
    edges = width * np.arange(np.floor(low / width) - 1, np.ceil(high / width) + 2)
    points = np.linspace(edges[0], edges[-1], 601)

    ax = _axes(ax)
    counts = ax.twinx()
    wrong = np.zeros(len(values), bool) if residual else values <= 0
    handles = ax.plot(points, _curve(model.loss_, points, residual), color="black", linewidth=2)
    names = loss_names([model.loss])
    groups = [(values[~wrong], _COLOURS[4], "", "residuals" if residual else "correct")]
    if not residual:
        handles.append(_zero_one_step(ax, edges[0], edges[-1]))
        names.append("zero-one")
        groups.append((np.minimum(values[wrong], -1e-9 * width), _RED, "///", "wrong"))
    for group, colour, hatch, name in groups:
        heights = np.histogram(group, edges)[0]
        style: dict[str, Any] = {"color": colour, "hatch": hatch, "edgecolor": "white"}
        handles.append(counts.bar(edges[:-1], heights, width, align="edge", **style)[0])
        names.append(f"{name} ({len(group):,})")
    counts.set(ylabel="count", ylim=(0, 1.5 * counts.get_ylim()[1]))
    ax.set(xlim=(edges[0], edges[-1]), ylim=(0, None), zorder=counts.get_zorder() + 1)
    ax.patch.set_visible(False)
    _label(ax, _RESIDUAL if residual else _MARGIN, "loss")
    _legend(ax, handles, names, loc="upper center" if residual else "upper right")
    return ax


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
    y : array-like of shape (n_samples,)
    grid_resolution : int, default=300
        The number of grid points along each axis.
    ax : Axes, default=None

    Returns
    -------
    ax : Axes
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
    y, classes = _targets(y, len(points)), estimator.classes_
    index = _class_indices(classes, y)
    low, high = points.min(axis=0), points.max(axis=0)
    pad = np.where(high > low, 0.08 * (high - low), 1.0)
    xx0, xx1 = np.meshgrid(*np.linspace(low - pad, high + pad, grid_resolution).T)
    grid: Any = np.column_stack([xx0.ravel(), xx1.ravel()])
    names = list(getattr(X, "columns", ["feature 0", "feature 1"]))
    if hasattr(X, "columns"):
        grid = type(X)(dict(zip(names, grid.T)))
    scores = estimator.decision_function(grid).reshape(*xx0.shape, -1)
    if scores.shape[2] == 1:
        scores = np.concatenate([np.zeros_like(scores), scores], axis=2)
    ranked = np.sort(scores, axis=2)
    lead = ranked[..., -1] - ranked[..., -2]

    ax = _axes(ax)
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch
    from sklearn.inspection import DecisionBoundaryDisplay

    colours = [colour for colour, _ in zip(cycle(_COLOURS), classes)]
    display = DecisionBoundaryDisplay(xx0=xx0, xx1=xx1, n_classes=2, response=scores.argmax(axis=2))
    # As two classes, whatever their number: the display then takes the colours as they are given.
    shades = {"cmap": ListedColormap(colours), "vmin": 0, "vmax": len(classes) - 1}
    display.plot("pcolormesh", ax=ax, alpha=0.15, **shades)
    ax.contourf(xx0, xx1, lead, [-1, 1], colors=[_GREY], alpha=0.15)
    _contour(ax, xx0, xx1, lead - 1, colors=_GREY, linestyles="--", linewidths=0.8)
    for k in range(len(classes) if len(classes) > 2 else 1):
        ahead = scores[..., k] - np.delete(scores, k, axis=2).max(axis=2)
        _contour(ax, xx0, xx1, ahead, colors="black", linewidths=1.3)
    (x0, x1), size = points.T, np.clip(4400 / len(points), 6, 70)
    handles: list[Any] = [
        ax.scatter(x0[index == k], x1[index == k], size, colour, marker=marker, ec="w", lw=0.4)
        for k, (colour, marker) in enumerate(zip(colours, cycle(_MARKERS)))
    ]
    wrong = index != _class_indices(classes, predicted)
    handles.append(
        ax.scatter(x0[wrong], x1[wrong], 4 * size, facecolors="none", edgecolors=_RED, lw=1.5)
    )
    handles.append(Patch(facecolor="#DDDDDD", edgecolor=_GREY, linestyle="--"))
    _label(ax, str(names[0]), str(names[1]))
    entries = [*map(str, classes), f"misclassified ({wrong.sum():,})", "margin < 1"]
    columns = 4 if len(classes) == 2 else 3
    _legend(ax, handles, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns)
    return ax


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
    model, ax = _final_model(estimator)[0], _axes(ax)
    curves = {"training objective (with penalty)": model.loss_curve_}
    if getattr(model, "validation_loss_curve_", None):
        curves["validation loss"] = model.validation_loss_curve_
    lines, names, step = [], list(curves), "iteration" if model.solver_ == "lbfgs" else "epoch"
    for curve, colour, dashes in zip(curves.values(), _COLOURS, _DASHES):
        steps, marker = np.arange(len(curve)) + 1, "o" if len(curve) < 30 else ""
        lines += ax.plot(steps, curve, color=colour, linestyle=dashes, marker=marker, ms=4, lw=2)
    if best := getattr(model, "best_iteration_", None):
        lines.append(ax.axvline(best, color=_GREY, linestyle=":"))
        names.append(f"kept: {step} {best}")
    values = np.concatenate(list(curves.values()))
    if values.max() > 30 * values.min() > 0:
        ax.set_yscale("log")
    ax.locator_params(axis="x", integer=True)
    _label(ax, step, "loss")
    _legend(ax, lines, names)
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
    table, metric, ax = search.cv_results_, search.metric_, _axes(ax)
    alphas = table[next(key for key in table if key[:6] == "param_" and key.endswith("alpha"))]
    means = table[f"mean_test_{metric}"]
    errors = table[f"std_test_{metric}"] / np.sqrt(max(search.n_splits_ - 1, 1))
    lines, names = [], []
    styles = zip(cycle(_COLOURS), cycle(_DASHES), cycle(_MARKERS))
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
    _label(ax, "alpha (strength of the penalty)", f"cross-validated {metric}")
    _legend(ax, lines, names)
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "sklearn_losses.plot needs Matplotlib: pip install 'sklearn-losses[plot]'."
        ) from error
    return pyplot.subplots(layout="constrained")[1]


def _label(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(x, parse_math=False, usetex=False)
    ax.set_ylabel(y, parse_math=False, usetex=False)


def _legend(ax: Axes, handles: list[Any], names: list[str], **place: Any) -> None:
    """Names as typed: Matplotlib would drop one that starts with _, and read $ as mathematics."""
    legend = ax.legend(handles, ["name"] * len(handles), fontsize="small", columnspacing=1, **place)
    for handle, text, name in zip(handles, legend.get_texts(), names):
        text.set(text=name, parse_math=False, usetex=False)
        handle.set_label(name)


def _zero_one_step(ax: Axes, low: float, high: float) -> Any:
    return ax.plot([min(low, 0), 0, 0, max(high, 0)], [1, 1, 0, 0], color=_GREY, lw=1, zorder=1)[0]


def _contour(ax: Axes, xx0: Array, xx1: Array, values: Array, **style: Any) -> None:
    if values.min() < 0 < values.max():
        ax.contour(xx0, xx1, values, [0], **style)


def _curve(loss: Any, points: Array, residual: bool) -> Array:
    """The loss at these residuals or margins."""
    if callable(loss) and not isinstance(loss, Loss | type):
        loss = (ResidualFunction if residual else MarginFunction)(loss)
    with np.errstate(over="ignore"):
        if isinstance(loss, ResidualLoss):  # against a target of +1, the residual is 1 - margin
            return loss.resolved().formula("value")(points if residual else 1 - points)
        if isinstance(loss, MarginLoss) and not residual:
            return loss.resolved().formula("value")(points)
        if isinstance(loss, MulticlassLoss) and not residual:
            return loss(np.zeros(len(points), int), np.column_stack([points, -points]) / 2)
    raise ValueError(
        f"{loss!r} is not a loss of the {'residual' if residual else 'margin'}. Pass the name of "
        "one, a loss object or a NumPy function."
    )


def _final_model(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """The model inside searches and pipelines, and X as it reaches that model."""
    check_is_fitted(estimator)
    if hasattr(estimator, "best_estimator_"):
        return _final_model(estimator.best_estimator_, X)
    if isinstance(estimator, Pipeline):
        if X is not None and len(estimator) > 1:
            X = estimator[:-1].transform(X)
        return _final_model(estimator[-1], X)
    if not hasattr(estimator, "raw_predict"):
        raise ValueError(
            "estimator must be a model of sklearn_losses, or a pipeline or refitted search that "
            f"holds one; got {type(estimator).__name__}."
        )
    return estimator, X


def _targets(y: Any, n_rows: int) -> Array:
    y = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
    if y.shape[:1] != (n_rows,):
        raise ValueError(f"y has shape {y.shape}; expected one target for each of {n_rows} rows.")
    return y[:, 0] if y.shape[1:] == (1,) else y


def _class_indices(classes: Array, y: Array) -> Array:
    index = {label: k for k, label in enumerate(classes.tolist())}
    if y.ndim != 1 or not index.keys() >= set(y.tolist()):
        unknown = next(label for label in y.tolist() if y.ndim != 1 or label not in index)
        raise ValueError(f"y holds {unknown!r}, which is not one of the classes {list(index)}.")
    return np.array([index[label] for label in y.tolist()])


def _margins(model: Any, scores: Array, y: Array) -> Array:
    if model.multilabel_:
        return np.where(y > 0, scores, -scores)
    index = y.argmax(axis=1) if y.ndim == 2 else _class_indices(model.classes_, y)
    true = index[:, None] == np.arange(len(model.classes_))[-scores.shape[1] :]
    if isinstance(model.loss_.for_classes(len(model.classes_)), MulticlassLoss):
        return scores[true] - np.where(true, -np.inf, scores).max(axis=1)
    return np.where(true, scores, -scores)
