"""Colours, axes and legends that every plot shares."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# From Okabe and Ito's palette for colour-blind readers. Dashes and markers repeat the distinction.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#000000", "#999999")
DASHES = ("-", "--", "-.", (0, (1, 1)), (0, (5, 1, 1, 1, 1, 1)))
MARKERS = "os^DvP*<>h"
RED, GREY = "#D7191C", "#555555"


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "sklearn_losses.plot needs Matplotlib: pip install matplotlib."
        ) from error
    return pyplot.subplots(layout="constrained")[1]


def label_axes(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(x, parse_math=False, usetex=False)
    ax.set_ylabel(y, parse_math=False, usetex=False)


def add_legend(ax: Axes, handles: list[Any], names: list[str], **place: Any) -> None:
    """Names as typed: Matplotlib would drop one that starts with _, and read $ as mathematics."""
    legend = ax.legend(handles, ["name"] * len(handles), fontsize="small", columnspacing=1, **place)
    for handle, text, name in zip(handles, legend.get_texts(), names):
        text.set(text=name, parse_math=False, usetex=False)
        handle.set_label(name)
