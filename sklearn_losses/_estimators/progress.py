"""Progress reports: the one place that touches `sklearn.callback`, whose API is experimental."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

from sklearn.callback import CallbackSupportMixin, with_callbacks

__all__ = ["CallbackSupportMixin", "Progress", "with_callbacks"]


class Progress:
    """Tell callbacks, and under `verbose` a bar on standard error, of a fit and its steps.

    `attributes` gives the fitted attributes of the model as it stands, for callbacks that ask.
    The method that makes a `Progress` must be decorated with `with_callbacks`.
    """

    def __init__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> None:
        metadata = None if sample_weight is None else {"sample_weight": sample_weight}
        self.about = {"estimator": estimator, "X": X, "y": y, "metadata": metadata}
        self.name, self.verbose = type(estimator).__name__, getattr(estimator, "verbose", 0)
        self.listened = bool(getattr(estimator, "_skl_callbacks", None))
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
            self._report(self.context.call_on_fit_task_begin)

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
        self._report(task.call_on_fit_task_begin)
        return self._report(task.call_on_fit_task_end, reconstruction_attributes=attributes)

    def end(self) -> None:
        """Report that the estimator is fitted."""
        if self.verbose:
            self._draw(1, f"done after {self.done} of at most {self.total}\n")
        if self.listened:
            self._report(self.context.call_on_fit_task_end, reconstruction_attributes={})

    def _report(self, hook: Callable[..., Any], **more: Any) -> Any:
        try:
            return hook(**self.about, **more)
        except TypeError as error:
            # Under metadata routing, scikit-learn 1.10 refuses weights that no callback requests.
            if "not routed" not in str(error):
                raise
        return hook(**self.about | {"metadata": None}, **more)

    def _draw(self, share: float, text: str) -> None:
        self.drawn = time.monotonic()
        print(
            f"\r{self.name} |{'#' * round(30 * share):<30}| {text}",
            end="",
            file=sys.stderr,
            flush=True,
        )
