"""The calculus of a built-in loss, kept between fits: probing the loss again would take a sixth of
a call to `partial_fit` on a small batch."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

from ..losses import Loss, margin, multiclass, residual
from ..losses._multiclass_calculus import MulticlassCalculus
from ..losses._scalar_calculus import ScalarCalculus

C = TypeVar("C", ScalarCalculus, MulticlassCalculus)
BUILT_IN = margin.__name__, residual.__name__, multiclass.__name__


def known(calculus: type[C], loss: Any, *arguments: Any) -> C:
    """`calculus(loss, *arguments)`. A built-in loss depends on its parameters alone. A user's may
    depend on anything, so it is probed every time."""
    kind: type = type(loss)
    parameters = vars(loss)
    plain = all(isinstance(value, (int, float)) for value in parameters.values())
    if plain and kind.__module__ in BUILT_IN:
        return _of_built_in(calculus, kind, arguments, **parameters)
    return calculus(loss, *arguments)


@functools.lru_cache(maxsize=64)
def _of_built_in(
    calculus: Any, kind: type[Loss], arguments: tuple[Any, ...], /, **parameters: float
) -> Any:
    """It has a loss of its own, which no edit of a fitted `loss_` can reach."""
    loss = object.__new__(kind)
    loss.__dict__.update(parameters)
    return calculus(loss, *arguments)
