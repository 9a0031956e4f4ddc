"""Silence for the warnings of one thread."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_QUIET = ContextVar("quiet", default=False)


class _CoversAllWhileQuiet(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _QUIET.get()


class _Silenced(Warning, metaclass=_CoversAllWhileQuiet):
    """A filter applies to the subclasses of its category: here, to all of them or to none."""


@contextmanager
def quiet() -> Iterator[None]:
    """Ignore this thread's warnings.

    Filters belong to the process. A plain "ignore" would silence the other threads too, and for
    good if one of them were to open a `catch_warnings` block that outlasts this one.
    """
    token = _QUIET.set(True)
    try:
        with warnings.catch_warnings(action="ignore", category=_Silenced):
            yield
    finally:
        _QUIET.reset(token)
