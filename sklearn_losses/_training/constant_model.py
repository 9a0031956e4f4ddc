"""The proof that a linear classifier's optimum is the model that ignores X."""

from __future__ import annotations

import numpy as np

from .evaluation import validator
from .task import Task, Trained

# A model whose columns move its scores by more than this, a share of the margin, is not examined.
LARGEST_SPREAD = 0.05


def is_optimal(task: Task, trained: Trained, tol: float) -> bool:
    """Whether some constant scores are within `tol` of the bound below the optimal objective."""
    if trained.dual_gap is None:
        return False
    ((weights, intercept),), moments = trained.layers, task.columns.typical
    if np.einsum("kj,kj,j->k", weights, weights, moments.variance).max() > LARGEST_SPREAD**2:
        return False
    # Any scores would do for a proof. The likeliest are the fit's mean ones, or the kink that these
    # are close to, which lies at a round number.
    means = weights @ moments.mean + intercept
    kinks = np.round(means - task.calculus.shift_invariant * means.max(), 2)
    mean_loss = validator(task.data, task.calculus, task.units, "identity")
    constant = min(mean_loss([(0 * weights, scores)]) for scores in (means, kinks))
    return constant - (trained.curve[-1] - trained.dual_gap) <= tol * abs(constant)
