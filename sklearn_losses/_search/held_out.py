"""A fitted linear model that answers for each of its rows as if that row had been left out.

Any scorer can then be called as usual, and scores the pooled held-out predictions.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data.matrix import as_matrix
from .._input.features import as_numbers
from .._models.predictor import Predictor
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

    def find(self, X: Any) -> Array | slice:
        """The place of each row of X. Copies of a row can be told apart only in the whole X."""
        if X is self.given:
            return slice(None)
        keys, own = self._keys(X), self._own_keys
        slack = SAME_ROW * own.std() / len(own) + 1e-14 * np.abs(own).max()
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


@dataclass(frozen=True)
class HeldOut:
    """Takes the place of a model's `_predictor` method."""

    model: Any
    rows: KnownRows
    moves: Array  # from the model's scores to the held-out ones, in the units of y
    trusted: bool  # False if more rows were in doubt than could be fitted again

    def stand_in(self) -> Any:
        model = copy(self.model)
        model._predictor = self
        return model

    def __call__(self) -> Predictor:
        predictor = _HeldOutPredictor(*self.model._predictor())
        predictor.held_out = self
        return predictor


class _HeldOutPredictor(Predictor):
    held_out: HeldOut

    def scores(self, X: Any) -> Array:
        scores = super().scores(X)
        scores += self.held_out.moves[self.held_out.rows.find(X)]
        return scores
