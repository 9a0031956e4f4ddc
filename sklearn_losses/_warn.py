"""Warnings that point at the line which called this package."""

from __future__ import annotations

import sys
import warnings
from traceback import walk_stack


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """A fixed `stacklevel` would not do: the wrappers around a fit vary, and some are not ours."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe())]
    outermost = max(i for i, name in enumerate(modules) if name.partition(".")[0] == __package__)
    warnings.warn(message, category, stacklevel=outermost + 2)
