"""Loss curves, alone or over a model's margins."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logit
from sklearn.base import is_classifier

from .._search.candidates import CLASSIFIER_LOSSES, loss_names
from .._search.wrappers import final_model
from .._typing import Array
from ..losses import (
    Loss,
    MarginFunction,
    MarginLoss,
    MulticlassLoss,
    MultiScoreLoss,
    Ordinal,
    PointwiseFunction,
    ResidualFunction,
    ResidualLoss,
    get,
)
from ..losses._names import takes_y_and_score
from ..losses.base import is_general
from ._fitted import class_indices, read_targets
from ._style import COLOURS, DASHES, GREY, RED, add_legend, axes, label_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARGIN, _RESIDUAL = "margin, y · f(x)", "residual, y \N{MINUS SIGN} f(x)"
_LOG_RATIO = "log(y / prediction)"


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
        for two classes, whose scores differ by the margin. A loss of y and the score is drawn
        against the margin for each class, or against the residual for y = 1; under a log link, the
        residual is log(y) less the score.
    against : {"auto", "margin", "residual"}, default="auto"
        "auto" is the residual if all are residual losses or have a link. It also says what a bare
        function of one argument takes.
    limits : tuple of float, default=(-3, 3)
        The range of the horizontal axis.
    ax : Axes, default=None
        Where to draw. `None` makes a new figure.

    Returns
    -------
    ax : Axes
        The axes that were drawn on.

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
        residual = bool(known) and all(
            isinstance(loss, ResidualLoss) or _link(loss) == "log" for loss in known
        )
    else:
        residual = against == "residual"
    points = np.linspace(*limits, 601)
    named = [_curves(loss, name, points, residual) for loss, name in zip(found, loss_names(losses))]
    names, curves = [n for own in named for n in own], [c for own in named for c in own.values()]

    ax, lines = axes(ax), []
    for values, colour, dashes in zip(curves, cycle(COLOURS), cycle(DASHES)):
        lines += ax.plot(points, values, color=colour, linestyle=dashes, linewidth=2)
    if not residual and "zero_one" not in names:
        lines.append(_zero_one_step(ax, *limits))
        names.append("zero-one")
    # One steep loss must not flatten the others.
    tops = [np.max(values, where=np.isfinite(values), initial=0) for values in curves]
    top = max(min(max(tops), 1.5 * min(tops) + 1), 0 if residual else 1.2) or 1
    low = min(np.min(values, where=np.isfinite(values), initial=0) for values in curves)
    ax.set(xlim=limits, ylim=(low - 0.03 * top, 1.03 * top))
    label_axes(ax, _RESIDUAL if residual else _MARGIN, "loss")
    add_legend(ax, lines, names, loc="upper center" if residual else "upper right")
    return ax


def margins(
    estimator: Any, X: Any, y: Any, *, offset: Any = None, bins: int = 40, ax: Axes | None = None
) -> Axes:
    """Draw a histogram of a model's margins, or a regressor's residuals, under its loss curve.

    Where one model scores all the classes together, a row's margin is its true class's score less
    the best other, and the curve is the loss between two classes. Where each class or label has
    its own output against the rest, each row has a margin for each. Under a log link a
    residual is log(y / prediction), and rows where y is 0 are left out.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier or regressor of this package, or a pipeline or search that holds one.
    X, y : array-like
        The rows to show, and their targets.
    offset : array-like, default=None
        As in the model's `predict`.
    bins : int, default=40
        The number of bars.
    ax : Axes, default=None
        Takes the loss. The counts go on a twin of it.

    Returns
    -------
    ax : Axes
        The axes that were drawn on.
    """
    model, X, y = final_model(estimator, X, y)
    if isinstance(getattr(model, "loss_", None), MultiScoreLoss):
        raise ValueError(
            f"{model.loss_!r} is not a loss of one residual. Plot the model's loss_samples instead."
        )
    scores, residual = (
        np.asarray(model.raw_predict(X, offset=offset), float),
        not is_classifier(model),
    )
    y, loss, typical = read_targets(y, len(scores)), model.loss_, 1.0
    if residual:
        ideal = _ideal_scores(loss, y.reshape(len(y), -1).astype(float))
        if not (shown := np.isfinite(ideal)).any():
            raise ValueError(f"No y has a finite {_link(loss)}, so there are no residuals to show.")
        values, typical = (
            (ideal - scores)[shown.repeat(scores.shape[1] // shown.shape[1], 1)],
            float(np.median(y.reshape(shown.shape)[shown])),
        )
    else:
        values = _margins(model, scores, y).ravel()
    low, high = values.min(), values.max()
    low, high = (min(low, 0), max(high, 0)) if residual else (min(low, -1.5), max(high, 1.5))
    width = (high - low) / bins or 1.0
    # A bar ends at zero, so none mixes right with wrong.
    edges = width * np.arange(np.floor(low / width) - 1, np.ceil(high / width) + 2)
    points = np.linspace(edges[0], edges[-1], 601)

    ax = axes(ax)
    counts = ax.twinx()
    wrong = np.zeros(len(values), bool) if residual else values <= 0
    loss = loss if loss.levels is not None else loss.for_output(0)
    curves = _curves(loss, loss_names([model.loss])[0], points, residual, typical)
    names, handles = list(curves), []
    for curve, dashes in zip(curves.values(), cycle(DASHES)):
        handles += ax.plot(points, curve, color="black", linestyle=dashes, linewidth=2)
    groups = [(values[~wrong], COLOURS[4], "", "residuals" if residual else "correct")]
    if not residual:
        handles.append(_zero_one_step(ax, edges[0], edges[-1]))
        names.append("zero-one")
        groups.append((np.minimum(values[wrong], -1e-9 * width), RED, "///", "wrong"))
    for group, colour, hatch, name in groups:
        heights = np.histogram(group, edges)[0]
        style: dict[str, Any] = {"color": colour, "hatch": hatch, "edgecolor": "white"}
        handles.append(counts.bar(edges[:-1], heights, width, align="edge", **style)[0])
        names.append(f"{name} ({len(group):,})")
    counts.set(ylabel="count", ylim=(0, 1.5 * counts.get_ylim()[1]))
    ax.set(xlim=(edges[0], edges[-1]), ylim=(0, None), zorder=counts.get_zorder() + 1)
    ax.patch.set_visible(False)
    label = _LOG_RATIO if _link(loss) == "log" else _RESIDUAL
    label_axes(ax, label if residual else _MARGIN, "loss")
    add_legend(ax, handles, names, loc="upper center" if residual else "upper right")
    return ax


def _zero_one_step(ax: Axes, low: float, high: float) -> Any:
    return ax.plot([min(low, 0), 0, 0, max(high, 0)], [1, 1, 0, 0], color=GREY, lw=1, zorder=1)[0]


def _link(loss: Any) -> str:
    return getattr(loss, "link", "identity")


def _ideal_scores(loss: Any, y: Array) -> Array:
    """The scores that predict y."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return {"identity": np.asarray, "log": np.log, "logit": logit}[_link(loss)](y)


def _curves(
    loss: Any, name: str, points: Array, residual: bool, y: float = 1.0
) -> dict[str, Array]:
    """The loss at these residuals from `y`, or margins, by name: one curve for each of its levels,
    and for each class that it treats in its own way."""
    loss = loss.two_class_loss if isinstance(loss, Ordinal) else loss
    if callable(loss) and not isinstance(loss, Loss | type):
        of_one = ResidualFunction if residual else MarginFunction
        loss = (PointwiseFunction if takes_y_and_score(loss) else of_one)(loss)
    if isinstance(loss, Loss) and (levels := loss.levels) is not None:
        each = (
            _curves(loss.resolved().for_output(j), f"{name} at {level:g}", points, residual, y)
            for j, level in enumerate(levels)
        )
        return {key: curve for curves in each for key, curve in curves.items()}
    if not is_general(loss):
        return {name: _curve(loss, points, residual)}
    y = 0.5 if y == 1 and _link(loss) == "logit" else y
    sides = {y: _ideal_scores(loss, np.array(y)) - points} if residual else {1: points, 0: -points}
    with np.errstate(over="ignore"):
        return {f"{name}, y = {at:.3g}": loss(0 * points + at, s) for at, s in sides.items()}


def _curve(loss: Any, points: Array, residual: bool) -> Array:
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


def _margins(model: Any, scores: Array, y: Array) -> Array:
    if isinstance(model.loss_, Ordinal):
        above = model._predictor().ranks[class_indices(model.classes_, y), None]
        margins = scores - model.thresholds_
        return np.where(np.arange(margins.shape[1]) < above, margins, -margins)
    if model.multilabel_:
        return np.where(y > 0, scores, -scores)
    index = y.argmax(axis=1) if y.ndim == 2 else class_indices(model.classes_, y)
    true = index[:, None] == np.arange(len(model.classes_))[-scores.shape[1] :]
    if isinstance(model.loss_.for_classes(len(model.classes_)), MulticlassLoss):
        return scores[true] - np.where(true, -np.inf, scores).max(axis=1)
    return np.where(true, scores, -scores)
