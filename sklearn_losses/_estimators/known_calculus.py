"""The calculus of a built-in loss, kept between fits: probing the loss again would take a sixth of
a call to `partial_fit` on a small batch."""

from __future__ import annotations

import functools

from ..losses import Loss, margin, residual
from ..losses._scalar_calculus import ScalarCalculus


def scalar_calculus(loss: Loss, unit: float = 1.0) -> ScalarCalculus:
    """A built-in loss depends on its parameters alone. A user's may depend on anything, so it is
    probed every time."""
    kind: type = type(loss)
    parameters = vars(loss)
    built_in = kind.__module__ in (margin.__name__, residual.__name__)
    if built_in and all(isinstance(value, (int, float)) for value in parameters.values()):
        return _of_built_in(kind, unit, **parameters)
    return ScalarCalculus(loss, unit)


@functools.lru_cache(maxsize=64)
def _of_built_in(kind: type[Loss], unit: float, /, **parameters: float) -> ScalarCalculus:
    """It has a loss of its own, which no edit of a fitted `loss_` can reach."""
    loss = object.__new__(kind)
    loss.__dict__.update(parameters)
    return ScalarCalculus(loss, unit)
