"""An estimator's view of a running solver: callbacks, validation and early stopping."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._task.evaluation import Validator
from .._task.layers import Layers
from .._task.task import Trained
from .progress import Progress


class Watcher:
    """A `Monitor`. `describe` gives the fitted attributes of a solver's layers, for callbacks.

    With a `patience`, it stops the solver that many iterations after the least validation loss.
    """

    def __init__(
        self,
        progress: Progress,
        describe: Callable[[Layers], dict[str, Any]],
        validate: Validator | None,
        patience: int | None,
    ) -> None:
        self.progress, self.describe = progress, describe
        self.validate, self.patience = validate, patience
        self.solver = ""
        self.losses: list[float] = []
        self.best_iteration: int | None = None  # counted from 1
        self.best_layers: Layers = []

    @property
    def needed(self) -> bool:
        return self.validate is not None or self.progress.active

    @property
    def stops_early(self) -> bool:
        return self.patience is not None

    def begin(self, solver: str, max_iter: int) -> None:
        self.solver = solver
        self.progress.begin(max_iter)

    def __call__(self, layers: Callable[[], Layers]) -> bool:
        def attributes() -> dict[str, Any]:
            return self.describe(layers()) | {"solver_": self.solver, "n_iter_": self.progress.done}

        asked_to_stop = self.progress.step(attributes)
        if self.validate is None:
            return asked_to_stop
        self.losses.append(self.validate(current := layers()))
        if self.patience is None:
            return asked_to_stop
        if self.best_iteration is None or self.losses[-1] < self.losses[self.best_iteration - 1]:
            self.best_iteration, self.best_layers = len(self.losses), current
        return asked_to_stop or len(self.losses) - self.best_iteration >= self.patience

    def chosen(self, trained: Trained) -> Trained:
        """The result with the layers that early stopping kept, of which its gap proves nothing."""
        if self.best_iteration is None:
            return trained
        return replace(trained, layers=self.best_layers, dual_gap=None)
