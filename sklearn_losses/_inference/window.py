"""The curvature of a loss with a kink.

Each row's own is zero or infinite. That of the expected loss is the jump in the slope times the
density of rows at the kink, which the change in slope across a window estimates (Powell, 1991).
"""

from __future__ import annotations

import numpy as np

from .._typing import Array
from .fitted import Fit
from .rows import BlockRows

# The window holds this many times m^(2/3) rows, where m = sum(|slope|)^2 / sum(slope^2) counts the
# rows that shape the fit. For quantiles from 0.5 to 0.99, that is within a quarter of the rule of
# Hall and Sheather (1988).
WINDOW_ROWS = 1.5
ON_KINK = 0.01  # of the rows' mean distance from a kink: a solver leaves some rows this near one
WIDEST = 64.0  # in the scores' unit


def kink_window(fit: Fit, n_weights: int) -> float:
    """The half-width of a window that holds enough rows besides those on a kink, of which a
    solution has one for each weight, and more if targets are tied."""
    loss, slope = fit.sum(_loss_and_slope)
    low, high = ON_KINK * np.clip(loss / (slope + 1e-300), 1e-9, 1), WIDEST
    n_rows, first, second = fit.sum(_take_mean_slopes, low)
    on_kink = fit.sum(_near_a_kink, low)
    if on_kink - n_weights > n_rows / 2:
        raise ValueError(
            f"Most rows lie on the kink of loss {fit.problem.calculus.loss!r}, as when targets are "
            "tied or the best model is constant. Its weights then move in jumps, and have no "
            "standard errors. Use a smooth loss, such as 'squared_hinge', 'huber' or 'poisson'."
        )
    needed = WINDOW_ROWS * (first**2 / (second + 1e-300)) ** (2 / 3)
    needed += max(on_kink, n_weights)
    while high > 1.02 * low:  # bisection
        middle = np.sqrt(low * high)
        low, high = (low, middle) if fit.sum(_near_a_kink, middle) >= needed else (middle, high)
    if high == WIDEST:
        raise ValueError(
            f"There are too few rows for standard errors under loss {fit.problem.calculus.loss!r}: "
            f"its curvature is read from {needed:.0f} rows around its kink. Use more rows, fewer "
            "columns, or a smooth loss such as 'huber'."
        )
    return float(high)


def _loss_and_slope(rows: BlockRows) -> tuple[float, float]:
    return abs(rows.loss_at()[0]), rows.weights @ np.abs(rows.state.slopes).sum(axis=1)


def _take_mean_slopes(rows: BlockRows, distance: float) -> tuple[float, float, float]:
    """A row on a kink gets the mean of its two sides' slopes, so that rounding does not choose.
    Returns the sums of the slopes' sizes to the powers 0, 1 and 2."""
    slopes = sum(rows.slopes_beside(distance)).diagonal(axis1=1, axis2=2) / 2  # type: ignore[union-attr]
    if rows.calculus.shift_invariant:
        slopes -= slopes.mean(axis=1, keepdims=True)
    rows.state.slopes = slopes
    sizes: Array = np.abs(slopes).sum(axis=1)
    return rows.copies.sum(), rows.copies @ sizes, rows.copies @ sizes**2


def _near_a_kink(rows: BlockRows, distance: float) -> float:
    """Across a kink, a slope changes to one side of the score only. Elsewhere it changes about
    equally to both."""
    count = 0.0
    for cut in rows.blocks:
        below, above = rows.slopes_beside(distance, cut)
        own = rows.slopes_at(rows.state.scores[cut], cut)[:, None]
        uneven = 2 * np.abs(above + below - 2 * own) > np.abs(above - below) + 1e-5
        count += rows.copies[cut] @ uneven.any(axis=(1, 2))
    return count
