"""Which of a fit's parameters go to which step of a pipeline, and which to the scorer."""

from __future__ import annotations

import inspect
from typing import Any

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object, process_routing

Params = dict[str, Any]


def routing_enabled() -> bool:
    return get_config()["enable_metadata_routing"]


def last_step(estimator: Any) -> tuple[str, Any]:
    """The prefix of the final model's parameters, and that model."""
    prefix = ""
    while isinstance(estimator, Pipeline) and estimator.steps:
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def divide(pipeline: Pipeline, params: Params) -> tuple[Params, Params]:
    """A pipeline's fit parameters as those of its transformers and those of its last step."""
    name = pipeline.steps[-1][0]
    if params and routing_enabled():
        head = get_routing_for_object(pipeline[:-1]) if len(pipeline) > 1 else None
        wanted = head.consumes("fit_transform", params) if head else ()
        last = process_routing(pipeline, "fit", **params)[name]["fit"]
        return {key: params[key] for key in wanted}, dict(last)
    own = {key for key in params if key.startswith(f"{name}__")}
    if len(pipeline) == 1 and (stray := sorted(set(params) - own)):
        raise ValueError(f"Fit parameters {stray} name no step; write '{name}__parameter'.")
    return (
        {key: value for key, value in params.items() if key not in own},
        {key.removeprefix(f"{name}__"): params[key] for key in own},
    )


def model_params(estimator: Any, params: Params) -> Params:
    """The fit parameters that reach the final model."""
    while isinstance(estimator, Pipeline):
        estimator, params = estimator[-1], divide(estimator, params)[1]
    return params


def takes_weights(scorer: Any) -> bool:
    if not hasattr(scorer, "get_metadata_routing"):
        found = inspect.signature(scorer).parameters
        return "sample_weight" in found or any(p.kind is p.VAR_KEYWORD for p in found.values())
    request = get_routing_for_object(scorer)  # a router, for several metrics, sorts them itself
    return not isinstance(request, MetadataRequest) or "sample_weight" in request.score.requests
