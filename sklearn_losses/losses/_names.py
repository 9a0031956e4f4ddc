"""From what a user passes as `loss` to a loss object."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from . import bounded, deviance, likelihood, margin, multiclass, ranking, residual
from ._loss import Loss
from .base import MarginLoss, PointwiseFunction

NAMES: dict[str, type[Loss]] = {
    "hinge": margin.Hinge,
    "squared_hinge": margin.SquaredHinge,
    "logistic": margin.Logistic,
    "log_loss": margin.Logistic,
    "modified_huber": margin.ModifiedHuber,
    "exponential": margin.Exponential,
    "focal": margin.Focal,
    "generalized_cross_entropy": bounded.GeneralizedCrossEntropy,
    "sigmoid": bounded.Sigmoid,
    "ramp": bounded.Ramp,
    "zero_one": margin.ZeroOne,
    "cross_entropy": multiclass.CrossEntropy,
    "kl_divergence": multiclass.KLDivergence,
    "multiclass_hinge": multiclass.MulticlassHinge,
    "squared_error": residual.SquaredError,
    "absolute_error": residual.AbsoluteError,
    "huber": residual.Huber,
    "quantile": residual.Quantile,
    "epsilon_insensitive": residual.EpsilonInsensitive,
    "squared_epsilon_insensitive": residual.SquaredEpsilonInsensitive,
    "log_cosh": residual.LogCosh,
    "expectile": residual.Expectile,
    "poisson": deviance.Poisson,
    "gamma": deviance.Gamma,
    "tweedie": deviance.Tweedie,
    "negative_binomial": likelihood.NegativeBinomial,
    "gaussian": likelihood.Gaussian,
    "mean_error": residual.MeanError,
    "contrastive": ranking.Contrastive,
    "triplet": ranking.Triplet,
    "circle": ranking.Circle,
    "proxy_circle": ranking.ProxyCircle,
}

# Losses that users of scikit-learn may ask for, and why there are none.
LEFT_OUT = {
    "perceptron": (
        "max(0, -m) is 0 when every weight is 0, so its optimum is a model that has learnt "
        "nothing, and the perceptron works only by stopping short of it. Use 'hinge', the same "
        "loss with a margin of 1"
    )
}


def _refuse_if_left_out(name: object) -> None:
    if isinstance(name, str) and name in LEFT_OUT:
        raise ValueError(f"loss={name!r} has no useful optimum: {LEFT_OUT[name]}.")


def get(name: str) -> Loss:
    """Return the built-in loss called `name`, with default parameters.

    Parameters
    ----------
    name : str
        Such as "hinge" or "poisson". The error for an unknown name lists them all.

    Returns
    -------
    loss : Loss
        A new object.

    Examples
    --------
    >>> get("huber")
    Huber()
    """
    _refuse_if_left_out(name)
    if name not in NAMES:
        raise ValueError(f"Unknown loss {name!r}. The names are {', '.join(map(repr, NAMES))}.")
    return NAMES[name]()


def _suits(kind: type, families: tuple[type[Loss], ...]) -> bool:
    """Margin losses are for classifiers alone, and a log link is not for them."""
    if MarginLoss in families:
        return issubclass(kind, families) and getattr(kind, "link", None) != "log"
    return issubclass(kind, families) and not issubclass(kind, MarginLoss)


def choices(families: tuple[type[Loss], ...]) -> str:
    """The trainable losses of these families, for an error message."""
    names = [n for n, kind in NAMES.items() if _suits(kind, families) and not kind.untrainable]
    return f"{', '.join(map(repr, names))}, or a {' or '.join(f.__name__ for f in families)} object"


def takes_y_and_score(function: Callable[..., Any]) -> bool:
    """Whether a bare function needs two arguments, and not a margin or residual alone."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # compiled functions may have no signature
        return getattr(function, "nin", 1) == 2
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return sum(p.kind in kinds and p.default is p.empty for p in parameters) == 2


def resolve(loss: Any, families: tuple[type[Loss], ...], wrapper: Any, purpose: str) -> Loss:
    """The trainable loss of one of `families` that `loss` stands for.

    `wrapper` makes a loss of a bare function of one argument, or is None where no function will do.
    """
    if isinstance(loss, type):
        raise ValueError(f"loss must be an object, not a class: write {loss.__name__}().")
    _refuse_if_left_out(loss)
    found = loss
    if isinstance(loss, str) and loss in NAMES:
        found = NAMES[loss]()
    elif wrapper and callable(loss) and not isinstance(loss, Loss):
        found = (PointwiseFunction if takes_y_and_score(loss) else wrapper)(loss)
    if not _suits(type(found), families):
        fault = f"does not suit {purpose}" if isinstance(found, Loss) else "is unknown"
        raise ValueError(f"loss={loss!r} {fault}. Choose from {choices(families)}.")
    if found.untrainable:
        raise ValueError(f"loss={loss!r} cannot be fitted: {found.untrainable}.")
    return found
