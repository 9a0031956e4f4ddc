"""A linear model's weights, with their intervals."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from ._style import COLOURS, GREY, MARKERS, add_legend, axes, label_axes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


def coefficients(
    table: pd.DataFrame,
    *,
    exponentiate: bool = False,
    intercept: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw each weight with its interval. One that has a note gets a hollow marker, and that note.

    Parameters
    ----------
    table : DataFrame
        From `coef_table`, or some of its rows in any order.
    exponentiate : bool, default=False
        Whether to draw exp(weight), on a logarithmic axis: an odds ratio under the logistic loss,
        and a rate factor under a log link.
    intercept : bool, default=False
        Whether to draw the intercept too.
    ax : Axes, default=None
        Where to draw. `None` makes a new figure.

    Returns
    -------
    ax : Axes
        The axes that were drawn on.
    """
    import pandas as pd

    table = _rows_to_draw(table, intercept)
    places, names = pd.factorize(table.index.get_level_values(-1))
    several = table.index.nlevels > 1
    blocks, outputs = pd.factorize(table.index.get_level_values(0) if several else 0 * places)
    heights = places + 0.7 * ((blocks + 0.5) / len(outputs) - 0.5)
    values = table[["coef", "lower", "upper"]].to_numpy(float)
    coef, lower, upper = (np.exp(values) if exponentiate else values).T
    notes = table["note"].fillna("").to_numpy(str) if "note" in table else np.full(len(table), "")

    new, ax, handles = ax is None, axes(ax), []
    if new:  # tall enough for the names
        ax.figure.set_figheight(max(1.2 + 0.1 * len(table) + 0.14 * len(names), 2.5))  # type: ignore[union-attr]
    for block, colour, marker in zip(range(len(outputs)), cycle(COLOURS), cycle(MARKERS)):
        own = blocks == block
        plain, noted = own & (notes == ""), own & (notes != "")
        ax.hlines(heights[own], lower[own], upper[own], color=colour, lw=2)
        handles += ax.plot(coef[plain], heights[plain], marker, color=colour)
        ax.plot(coef[noted], heights[noted], marker, color=colour, markerfacecolor="white")
    ax.axvline(float(exponentiate), color=GREY, linestyle=":", zorder=0)
    remarks = [", ".join(sorted({*notes[places == i]} - {""})) for i in range(len(names))]
    labels = [f"{name} ({text})" if text else str(name) for name, text in zip(names, remarks)]
    ax.set_yticks(range(len(names)), labels, parse_math=False, usetex=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    if exponentiate:
        _use_ratios(ax)
    label = "exp(weight)" if exponentiate else "weight"
    if "relative_to" in table.attrs:
        label += f", relative to class {table.attrs['relative_to']!r}"
    label_axes(ax, label, "")
    if several:
        add_legend(ax, handles, [str(output) for output in outputs])
    return ax


def _rows_to_draw(table: pd.DataFrame, intercept: bool) -> pd.DataFrame:
    import pandas as pd

    if not (isinstance(table, pd.DataFrame) and {"coef", "lower", "upper"} <= set(table.columns)):
        raise ValueError(
            "table must be a DataFrame with the columns 'coef', 'lower' and 'upper', as "
            f"coef_table(model, X, y) returns; got {type(table).__name__}."
        )
    names = table.index.get_level_values(-1)
    if not intercept:
        table = table[names != ("(intercept)" if "(intercept)" in names else "intercept")]
    if not len(table):
        raise ValueError("table has no weights to draw. For the intercept, pass intercept=True.")
    return table


def _use_ratios(ax: Axes) -> None:
    """A logarithmic axis with plain numbers, as ratios mostly lie within a power of ten."""
    from matplotlib.ticker import AutoLocator, LogLocator, NullFormatter

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    steps = (1, 2, 5) if high < 1000 * low else (1,)
    ax.xaxis.set_major_locator(AutoLocator() if high < 6 * low else LogLocator(subs=steps))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
