"""Progress reports: the one place that touches `sklearn.callback`, whose API is experimental."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from sklearn import get_config
from sklearn.callback import CallbackSupportMixin, with_callbacks

__all__ = ["CallbackSupportMixin", "Progress", "has_callbacks", "with_callbacks"]

HOOKS = ("on_fit_task_begin", "on_fit_task_end")
ROUTES_TO_CALLBACKS = hasattr(CallbackSupportMixin, "get_metadata_routing")  # scikit-learn 1.10
Metadata = dict[str, Any]


def has_callbacks(estimator: Any) -> bool:
    """scikit-learn has no getter for them, so see whether removing them changes anything."""
    state, cleared = vars(estimator), CallbackSupportMixin()
    vars(cleared).update(state)
    after = vars(cleared.set_callbacks())
    return any(name not in after or after[name] is not value for name, value in state.items())


def _for_each_hook(estimator: Any, metadata: Metadata) -> dict[str, Metadata]:
    """Under metadata routing, what the callbacks request. Otherwise they can take only weights."""
    given = {name: value for name, value in metadata.items() if value is not None}
    if ROUTES_TO_CALLBACKS and get_config()["enable_metadata_routing"]:
        router = CallbackSupportMixin.get_metadata_routing(estimator)
        return router.route_params(caller="fit", params=given).callback
    weights = {name: value for name, value in given.items() if name == "sample_weight"}
    return dict.fromkeys(HOOKS, weights)


class Progress:
    """Tell callbacks, and under `verbose` a bar on standard error, of a fit and its steps.

    `validation` holds the validation data, under their names in `fit`.
    `attributes` gives the fitted attributes of the model as it stands, for callbacks that ask.
    scikit-learn's scorers pass nothing on to `predict`, so that model also gets `offsets`: pairs of
    an X of this fit and its offset.
    The method that makes a `Progress` must be decorated with `with_callbacks`.
    """

    def __init__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offsets: Sequence[tuple[Any, Any]] = (),
        **validation: Any,
    ) -> None:
        self.offsets = [(rows, offset) for rows, offset in offsets if offset is not None]
        metadata = {"sample_weight": sample_weight, **validation}
        self.about = {"estimator": estimator, "X": X, "y": y}
        self.name, self.verbose = type(estimator).__name__, getattr(estimator, "verbose", 0)
        self.listened = has_callbacks(estimator)
        self.metadata = _for_each_hook(estimator, metadata) if self.listened else {}
        self.context: Any = None
        self.done, self.total, self.drawn = 0, 0, 0.0

    @property
    def active(self) -> bool:
        return bool(self.listened or self.verbose)

    def begin(self, total: int) -> None:
        """Start a fit of at most `total` steps."""
        self.total = total
        if self.listened:
            self.context = self.about["estimator"]._init_callback_context(max_subtasks=total)
            self._task_begins(self.context)

    def step(
        self, attributes: Callable[[], dict[str, Any]] | None, name: str = "iteration"
    ) -> bool:
        """Report a finished step. True if a callback asks to stop."""
        self.done += 1
        if self.verbose and time.monotonic() - self.drawn > 0.1:
            self._draw(self.done / self.total, f"{self.done}/{self.total}")
        if not self.listened:
            return False
        task = self.context.subcontext(task_name=name)
        self._task_begins(task)
        return self._task_ends(task, attributes)

    def end(self, attributes: Callable[[], dict[str, Any]] = dict) -> None:
        """Report that the estimator is fitted. Callbacks see it with these attributes replaced."""
        if self.verbose:
            self._draw(1, f"done after {self.done} of at most {self.total}\n")
        if self.listened:
            self._task_ends(self.context, attributes)

    def _task_begins(self, task: Any) -> None:
        task.call_on_fit_task_begin(**self.about, metadata=self.metadata["on_fit_task_begin"])

    def _task_ends(self, task: Any, attributes: Callable[[], dict[str, Any]] | None) -> bool:
        metadata, lent = self.metadata["on_fit_task_end"], list(self.offsets)

        def with_offsets() -> dict[str, Any] | None:
            if attributes is None:
                return None
            return attributes() | ({"_lent_offsets": lent} if lent else {})

        try:
            return task.call_on_fit_task_end(
                **self.about, metadata=metadata, reconstruction_attributes=with_offsets
            )
        finally:
            lent.clear()  # a model that a callback keeps must not keep the data alive

    def _draw(self, share: float, text: str) -> None:
        self.drawn = time.monotonic()
        print(
            f"\r{self.name} |{'#' * round(30 * share):<30}| {text}",
            end="",
            file=sys.stderr,
            flush=True,
        )
