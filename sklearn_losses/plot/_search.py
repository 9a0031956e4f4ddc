"""How a search went."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._search.scoring import describe
from .._typing import Array
from ._style import COLOURS, DASHES, GREY, MARKERS, add_legend, axes, label_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

# A loss is kept in view if it gives up no more than this share of the winner's gain.
CONTENDER_SHARE = 0.25
# The view reaches at least this many standard errors below the winner.
ERRORS_IN_VIEW = 6
RING_WIDTH, RING_GROWTH = 11, 6  # in points
RING_REACH = 0.02  # of an axis: rings that are nearer than this would hide one another


def search_scores(search: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a search's mean score against alpha for each loss, with an open marker at its best.

    A band reaches one standard error of the folds' scores to each side. The legend ranks the
    losses, and a dotted line marks the constant model. The view is of the scores near the
    winner's; `ax.autoscale()` shows them all. A metric such as "neg_log_loss" is drawn as the
    error itself, so that lower is better.

    Parameters
    ----------
    search : LossSearchCV
        Fitted.
    ax : Axes, default=None
        Where to draw. `None` makes a new figure.

    Returns
    -------
    ax : Axes
        The axes that were drawn on.
    """
    check_is_fitted(search)
    if not hasattr(search, "metric_"):
        raise ValueError(f"search must be a fitted LossSearchCV; got {type(search).__name__}.")
    table, metric, ax = search.cv_results_, search.metric_, axes(ax)
    label, sign = _label_and_sign(search)
    alphas, losses = table[f"param_{search._prefix}alpha"], table["loss_name"]
    means, ranked = table[f"mean_test_{metric}"], search._best_of_each_loss
    errors = table[f"std_test_{metric}"] / np.sqrt(max(search.n_splits_ - 1, 1))

    lines = {}
    styles = zip(cycle(COLOURS), cycle(DASHES), cycle(MARKERS))
    for best, (colour, dashes, marker) in zip(sorted(ranked), styles):  # in the order given
        rows = np.flatnonzero(losses == losses[best])
        rows = rows[np.argsort(alphas[rows])]
        x, y, error = alphas[rows], sign * means[rows], errors[rows]
        (lines[best],) = ax.plot(x, y, color=colour, linestyle=dashes, marker=marker, ms=4, lw=2)
        ax.fill_between(x, y - error, y + error, color=colour, alpha=0.1, linewidth=0)
    entries = [(lines[best], losses[best], means[best]) for best in ranked]

    constant, winner = search.constant_score_, ranked[0]
    if np.isfinite(constant):
        line = ax.axhline(sign * constant, color=GREY, linestyle=":", lw=1.5)
        entries.append((line, "constant model", constant))
    if not (alphas == 0).any():
        ax.set_xscale("log")
    elif (alphas > 0).any():
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min())
    low = -np.inf
    if view := _view(means[ranked], means[losses == losses[winner]], errors[winner], constant):
        low = view[0]
        ax.set_ylim(*sorted(sign * limit for limit in view))
        _show_alphas(ax, np.asarray(alphas[means >= low], float))
    shown = [best for best in ranked if means[best] >= low]
    _ring(ax, [(alphas[best], sign * means[best]) for best in shown], [lines[b] for b in shown])
    label_axes(ax, "alpha (strength of the penalty)", f"cross-validated {label}")
    names = [
        f"{name}: failed"
        if np.isnan(score)
        else f"{name}: {sign * score:#.4g}" + ("\n(out of view)" if score < low else "")
        for _, name, score in entries
    ]
    _add_legend_beside(ax, [line for line, _, _ in entries], names)
    return ax


def _show_alphas(ax: Axes, alphas: Array) -> None:
    """Limit the axis to these, with its usual margin."""
    if alphas.min() < alphas.max():
        scale = ax.xaxis.get_transform()
        low, high = scale.transform([alphas.min(), alphas.max()])
        margin = ax.get_xmargin() * (high - low)
        ax.set_xlim(*scale.inverted().transform([low - margin, high + margin]))


def _ring(ax: Axes, points: list[tuple[float, float]], lines: list[Line2D]) -> None:
    """An open marker around each line's point, larger than those that it would otherwise hide."""
    places = (ax.transScale + ax.transLimits).transform(np.reshape(points, (-1, 2)))
    for i, (point, line) in enumerate(zip(points, lines)):
        n_near = np.count_nonzero(np.abs(places[:i] - places[i]).max(axis=1) < RING_REACH)
        area, colour = (RING_WIDTH + RING_GROWTH * n_near) ** 2, line.get_color()
        ax.scatter(*point, area, "none", marker=line.get_marker(), ec=colour, lw=2, zorder=3)


def _add_legend_beside(ax: Axes, lines: list[Line2D], names: list[str]) -> None:
    add_legend(ax, lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure, legend = ax.figure.figure, ax.get_legend()
    if figure and legend and figure.get_layout_engine() is None:  # nothing else will make room
        box, share = ax.get_position(), legend.get_window_extent().width / ax.bbox.width
        ax.set_position((box.x0, box.y0, box.width * max(1 - share, 1 / 3), box.height))


def _label_and_sign(search: Any) -> tuple[str, int]:
    """The metric's name, and -1 if its scores are errors with the sign changed."""
    name, scorer = search._metric_names[search.metric_], search.scorer_
    if isinstance(scorer, dict):
        scorer = scorer[search.metric_]
    if name.startswith("neg_") or describe(scorer)[1]:
        return f"{name.removeprefix('neg_')}\n(lower is better)", -1
    return "R²" if name == "r2" else name, 1


def _view(bests: Array, curve: Array, error: float, constant: float) -> tuple[float, float] | None:
    """The lowest and highest score to show, from each loss's best and the winner's curve."""
    if not np.isfinite(top := bests[0]):
        return None
    worst = np.fmin(curve[np.isfinite(curve)].min(), constant)
    gain = top - (constant if constant < top else worst)
    gaps = top - bests
    widest = gaps[gaps <= max(CONTENDER_SHARE * gain, ERRORS_IN_VIEW * error)].max()
    # Deep enough to show the contenders' slopes, but not far past where the winner's curve ends.
    depth = max(2 * widest, ERRORS_IN_VIEW * error, CONTENDER_SHARE * gain / 2)
    low = max(top - depth, min(worst, top - widest) - error)
    high = np.fmax(top + error, constant)
    margin = 0.08 * (high - low)
    return (low - margin, high + margin) if margin > 0 else None
