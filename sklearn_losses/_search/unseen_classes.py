"""Scoring a classifier on rows of a class that its training rows lacked."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if

from .._typing import Array


class WithClasses(ClassifierMixin, BaseEstimator):
    """A fitted classifier that also answers for the other labels in y, and rules them out.

    That costs every candidate of a search the same, so the rest of the fold still ranks them.
    """

    def __init__(self, fitted: Any, y: Any) -> None:
        self.fitted, self.y = fitted, y
        self.classes_ = np.union1d(fitted.classes_, y)

    def _widened(self, values: Array, filler: float) -> Array:
        wide = np.full((len(values), len(self.classes_)), filler, values.dtype)
        wide[:, self.classes_.searchsorted(self.fitted.classes_)] = values
        return wide

    def predict(self, X: Any) -> Array:
        return self.fitted.predict(X)

    def predict_proba(self, X: Any) -> Array:
        return self._widened(self.fitted.predict_proba(X), 0.0)

    @available_if(lambda self: hasattr(self.fitted, "decision_function"))
    def decision_function(self, X: Any) -> Array:
        scores = self.fitted.decision_function(X)
        scores = scores if scores.ndim == 2 else np.column_stack([-scores, scores])
        return self._widened(scores, np.finfo(scores.dtype).min)
