"""What one call to `fit` or `partial_fit` leaves for the next."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from .._data.moments import Moments
from .._typing import Array
from .units import Units

OLD_ROWS = 1 / 3  # their weight in the columns' statistics: an odd start fades as the cube of time


@dataclass(frozen=True)
class Scaling:
    """How the solver standardised X, and the size of its largest parameter in those units."""

    centre: Array
    factor: Array
    largest: float
    nonzero: Array | None = None  # each column's share of such cells, if a network's scale used it

    def each(self, change: Callable[[Array], Array]) -> Scaling:
        """A linear model's, with its centres and its factors changed alike."""
        return Scaling(change(self.centre), change(self.factor), self.largest)


@dataclass(frozen=True)
class Optimiser:
    """The running averages of Adam, the velocities of SGD, or the pairs of L-BFGS."""

    method: str
    averages: Array
    n_updates: int


@dataclass(frozen=True)
class TargetSample:
    """Targets that stand for those of a regressor's stream, each output's apart, and their centre
    and scale as they were after `scaled_at` rows."""

    targets: Array
    spacing: int  # about how many rows each stands for. It is part of the saved format
    centre: Array
    scale: Array | float
    scaled_at: int


@dataclass(frozen=True)
class Stream:
    """Its size does not grow with the rows seen. `Stream(seed)` has seen none."""

    seed: int
    weight: float = 0.0  # of all rows seen
    n_rows: int = 0
    n_steps: int = 0  # visits to a row, which the learning rate falls with
    moments: Moments | None = None
    units: Units | None = None
    scaling: Scaling | None = None
    optimiser: Optimiser | None = None
    target_sample: TargetSample | None = None  # None after `fit`, whose units are kept
    alpha_factor: float = 1.0  # by which a network's `fit` tuned the default alpha
    distinct_rows: int | None = None  # which a network's default alpha follows, if it took that

    def moments_with(self, batch: Moments) -> Moments:
        """The columns' statistics, once the stream has seen this batch."""
        if self.moments is None:
            return batch
        return Moments(OLD_ROWS * self.weight, self.moments.mean, self.moments.variance) + batch

    def to_plain(self) -> dict[str, Any]:
        """Nested dicts of arrays and numbers, so that a saved model names no private class."""
        return asdict(self)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Stream:
        parts = {name: kind(**plain[name]) for name, kind in _PARTS.items() if plain.get(name)}
        return cls(**plain | parts)


_PARTS: dict[str, type] = {
    "moments": Moments,
    "units": Units,
    "scaling": Scaling,
    "optimiser": Optimiser,
    "target_sample": TargetSample,
}
