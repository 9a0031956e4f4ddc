"""The parameters and fitted attributes that the MLPs and the embedder have in common."""

from __future__ import annotations

from typing import Any

from .._network.training import TOL, NetworkSettings, choose_solver
from .._task.layers import Layers
from .._typing import Array
from . import parameters
from .base import Attributes

RULES = parameters.RULES | {"solver": parameters.one_of(["auto", "lbfgs", "sgd", "adam"])}


def settings_of(estimator: Any, in_memory: bool = True, curves: Any = False) -> NetworkSettings:
    """The estimator's checked parameters."""
    sizes = parameters.unless_auto(estimator.hidden_layer_sizes)
    return NetworkSettings(
        hidden_sizes=None if sizes is None else tuple(map(int, parameters.layer_sizes(sizes))),
        curves=None if isinstance(curves, str) else bool(curves),
        activation=estimator.activation,
        dropout=estimator.dropout,
        solver=choose_solver(estimator.solver, in_memory),
        batch_size=parameters.unless_auto(estimator.batch_size),
        learning_rate=parameters.unless_auto(estimator.learning_rate_init),
        tol=TOL if estimator.tol is None else estimator.tol,
        max_iter=estimator.max_iter,
        auto_alpha=isinstance(estimator.alpha, str),
        warm_start=bool(estimator.warm_start),
    )


def as_layers(coefs: list[Array], intercepts: list[Array]) -> Layers:
    return [(weights.T, intercept) for weights, intercept in zip(coefs, intercepts)]


def as_attributes(layers: Layers, activation: str) -> Attributes:
    return {
        "coefs_": [weights.T for weights, _ in layers],
        "intercepts_": [intercept for _, intercept in layers],
        "activation_": activation,
    }
