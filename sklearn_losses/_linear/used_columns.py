"""Training on the columns of a sparse X that hold an entry, or did earlier in its stream.

Hashed features leave most of a million columns empty. Their weights are zero, and work on them
would be most of a fit's time and memory.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from .._arrays import in_columns, widened
from .._data.matrix import Sparse
from .._data.samples import Samples
from .._task.layers import Layers
from .._task.task import Monitor, Task, Trained, WarmStart
from .._typing import Array
from .thresholds import TwoClassForm

T = TypeVar("T", bound=Task)


@dataclass(frozen=True)
class UsedColumns:
    """Maps between a linear model of all `width` columns, and one of the `used` ones."""

    width: int
    used: Array
    matrix: Sparse  # of the used columns

    @classmethod
    def of(cls, task: Task) -> UsedColumns | None:
        """None unless most columns are empty."""
        if not (isinstance(task.data, Samples) and isinstance(task.data.matrix, Sparse)):
            return None
        found, seen = task.data.matrix.without_empty_columns, task.columns.typical
        if found and task.stream:
            found = task.data.matrix.narrowed((seen.mean != 0) | (seen.variance != 0))
        return found and cls(task.data.shape[1], *found)

    def narrow_task(self, task: T) -> T:
        assert isinstance(task.data, Samples)
        data = replace(task.data, matrix=self.matrix)
        moments = task.columns.each(lambda own: own.select(self.used))
        start = task.start and self._narrow_start(task.start)
        return replace(task, data=data, columns=moments, start=start)

    def _narrow_start(self, start: WarmStart) -> WarmStart:
        stream = start.stream
        if stream and stream.scaling:
            stream = replace(stream, scaling=stream.scaling.each(lambda own: own[self.used]))
        return replace(start, fitted=self.narrow_layers(start.fitted), stream=stream)

    def narrow_layers(self, layers: Layers) -> Layers:
        return [(in_columns(weights, self.used), intercept) for weights, intercept in layers]

    def widen_layers(self, layers: Layers) -> Layers:
        return [(self._widen(weights), intercept) for weights, intercept in layers]

    def widen_result(self, trained: Trained) -> Trained:
        scaling = trained.scaling and trained.scaling.each(self._widen)
        return replace(trained, layers=self.widen_layers(trained.layers), scaling=scaling)

    def _widen(self, values: Array) -> Array:
        return widened(values, self.used, self.width)


@dataclass(frozen=True)
class WideningMonitor:
    """Shows a `monitor` the model of the task as it was given."""

    monitor: Monitor
    columns: UsedColumns | TwoClassForm

    @property
    def stops_early(self) -> bool:
        return self.monitor.stops_early

    def begin(self, solver: str, max_iter: int) -> None:
        self.monitor.begin(solver, max_iter)

    def __call__(self, layers: Callable[[], Layers]) -> bool:
        return self.monitor(lambda: self.columns.widen_layers(layers()))
