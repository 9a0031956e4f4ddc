"""The two parsers of skl2onnx that it has no public name for. `tests/test_onnx.py` pins them.

Its public interface can register a parser, but cannot call one. A model that holds other models,
or that exports a copy of itself, has to.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skl2onnx.common._topology import Scope, Variable


def parse(
    scope: Scope,
    model: Any,
    inputs: list[Variable],
    custom_parsers: Any = None,
    *,
    as_classifier: bool = False,
) -> list[Variable]:
    """Declare the model's operators, and return its outputs.

    That is left to the parser registered for its class. With `as_classifier`, it gets one operator
    and the outputs that skl2onnx gives its own classifiers, under options such as `zipmap`.
    """
    from skl2onnx._parse import _parse_sklearn, _parse_sklearn_classifier

    parser = _parse_sklearn_classifier if as_classifier else _parse_sklearn
    return parser(scope, model, inputs, custom_parsers=custom_parsers)
