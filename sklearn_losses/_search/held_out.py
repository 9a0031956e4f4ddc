"""A fitted linear model that answers for each of its rows as if that row had been left out.

Any scorer can then be called as usual, and scores the pooled held-out predictions.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from .._data.matrix import as_matrix
from .._input.features import as_numbers
from .._input.offsets import read_offset
from .._typing import Array

SAME_ROW = 1e-6  # of the keys' spread: a row's key may differ by rounding when it is met again


class KnownRows:
    """Finds rows of X again, by their contents."""

    def __init__(self, X: Any) -> None:
        self.given = X

    @cached_property
    def X(self) -> Any:
        return as_numbers(self.given)

    def _keys(self, X: Any) -> Array:
        return as_matrix(X.astype(float, copy=False)).dot(self._direction)[:, 0]

    @cached_property
    def _direction(self) -> Array:
        n_rows, n_columns = self.X.shape
        spread = np.sqrt(as_matrix(self.X).moments(np.ones(n_rows)).variance)
        return (np.sin(np.arange(1.0, n_columns + 1) ** 2) / np.where(spread > 0, spread, 1))[None]

    @cached_property
    def _own_keys(self) -> Array:
        return self._keys(self.X)

    def ranks(self) -> Array:
        """A number for each row, which its copies share, whatever the order of the rows."""
        order = np.argsort(own := self._own_keys)
        ranks = np.empty(len(own), int)
        ranks[order] = np.cumsum(np.diff(own[order], prepend=-np.inf) > self._slack)
        return ranks

    @cached_property
    def _slack(self) -> float:
        own = self._own_keys
        return SAME_ROW * own.std() / len(own) + 1e-14 * np.abs(own).max()

    def find(self, X: Any) -> Array | slice:
        """The place of each row of X. Copies of a row can be told apart only in the whole X."""
        if X is self.given:
            return slice(None)
        keys, own, slack = self._keys(as_numbers(X)), self._own_keys, self._slack
        if keys.shape == own.shape and (np.abs(keys - own) <= SAME_ROW * own.std() + slack).all():
            return slice(None)
        order = np.argsort(own)
        first = own[order].searchsorted(keys - slack)
        if (own[order].searchsorted(keys + slack, "right") - first != 1).any():
            raise ValueError(
                "With cv='loo', a scorer asked for predictions of rows that are not in X, or that "
                "X holds more than once. Predict on the whole X, and pick rows from the result."
            )
        return order[first]


def _classifies(held_out: HeldOut) -> bool:
    return hasattr(held_out.model, "predict_proba")


@dataclass
class HeldOut:
    """Wraps the model of all the rows. Each row's move reaches that model as an offset."""

    model: Any
    rows: KnownRows
    moves: Array  # from the model's scores to the held-out ones, in the units of y
    probabilities: Array | None = None  # where they do not follow from the model's calibration
    trusted: bool = True  # False if more rows were in doubt than could be fitted again
    _default_offset: Any = None  # as in the model, for `with_offset`

    def part(self, X: Any, rows: Array) -> HeldOut:
        """For these of the rows, whose features are X."""
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        return HeldOut(self.model, KnownRows(X), self.moves[rows], probabilities, self.trusted)

    def _offset(self, X: Any, offset: Any) -> Array:
        moves = self.moves[self.rows.find(X)]
        offset = self._default_offset if offset is None else offset
        return moves if offset is None else moves + read_offset(offset, len(moves))

    def raw_predict(self, X: Any, *, offset: Any = None) -> Array:
        return self.model.raw_predict(X, offset=self._offset(X, offset))

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        return self.model.predict(X, offset=self._offset(X, offset))

    def loss_samples(self, X: Any, y: Any, *, offset: Any = None) -> Array:
        return self.model.loss_samples(X, y, offset=self._offset(X, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        return self.model.score(X, y, sample_weight, offset=self._offset(X, offset))

    @available_if(_classifies)
    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        return self.model.decision_function(X, offset=self._offset(X, offset))

    @available_if(_classifies)
    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        if self.probabilities is not None:
            return self.probabilities[self.rows.find(X)].copy()
        return self.model.predict_proba(X, offset=self._offset(X, offset))

    @available_if(_classifies)
    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Array:
        return np.log(self.predict_proba(X, offset=offset))

    def __getattr__(self, name: str) -> Any:
        """The model's parameters, fitted attributes and tags."""
        if name.startswith("__") and not name.startswith("__sklearn"):  # as copying asks for
            raise AttributeError(name)
        return getattr(self.model, name)
