"""Whether one model beats another by more than chance, from their scores on the same folds."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import stdtr

from .._typing import Array


def split_scores(results: dict[str, Any], metric: str, n_splits: int) -> Array:
    """The test scores in `cv_results_`, of shape (n_candidates, n_splits)."""
    return np.column_stack([results[f"split{i}_test_{metric}"] for i in range(n_splits)])


def standard_error(differences: Array, test_to_train: float) -> Array:
    """The standard error of the mean of the last axis, which holds a difference for each fold.

    Folds share training rows, so their scores are not independent. Nadeau and Bengio (2003),
    "Inference for the generalization error", allow for that with

        variance of the mean = (1 / n_folds + test rows / training rows) * variance
    """
    n_folds = differences.shape[-1]
    if n_folds < 2:
        return np.full(differences.shape[:-1], np.nan)
    return np.sqrt((1 / n_folds + test_to_train) * differences.var(axis=-1, ddof=1))


def p_values(differences: Array, test_to_train: float) -> Array:
    """Of the two-sided paired t-test that each row of `differences` has a mean of zero."""
    with np.errstate(all="ignore"):
        t = differences.mean(axis=1) / standard_error(differences, test_to_train)
    return np.where(differences.any(axis=1), 2 * stdtr(differences.shape[1] - 1, -abs(t)), 1.0)
