"""Whether a linear classifier has come out as the model that ignores X, and what holds it there."""

from __future__ import annotations

import numpy as np

from .._data.moments import Moments
from .._data.samples import Samples
from .._linear.training import TOL, LinearTask
from .._task.evaluation import validator
from .._task.task import Trained
from .._typing import Array
from .._warn import warn
from ..losses import Loss
from .scored_rows import positives

# A model whose columns move its scores by more than this, a share of the margin, is not examined.
LARGEST_SPREAD = 0.05


def warn_if_constant(
    task: LinearTask, trained: Trained, loss: Loss, classes: Array, offset: bool
) -> None:
    """`offset` says whether the fit had one. Constant scores then prove nothing about a kink."""
    if _held_by_bounds(task, trained):
        favoured = "the class or label of its own row of coef_"
        if task.ordered:
            favoured = "the classes that come later in class_order_"
        elif task.n_outputs == 1:
            favoured = f"class {classes.tolist()[1]!r}, which is classes_[1]"
        cause = (
            f": the bounds hold every weight at 0. A positive weight favours {favoured}. "
            "If the signs were meant the other way round, swap lower_bounds and upper_bounds and "
            "negate them."
        )
    elif not offset and _held_by_a_kink(task, trained):
        remedy = "Lower alpha"
        if task.calculus.kinked:
            remedy = (
                "Where a class is rare, pass class_weight='balanced', or use a smooth loss "
                "such as 'logistic' or 'squared_hinge'. Otherwise, lower alpha"
            )
        cause = f", which predicts the same for every row. {remedy}."
    else:
        return
    warn(f"The optimum of loss {loss!r} on these data is the constant model{cause}")


def _held_by_bounds(task: LinearTask, trained: Trained) -> bool:
    """Whether the model is constant, and a bound at 0 forbids the sign of the strongest correlation
    between a column and the labels."""
    if task.bounds is None or not _nearly_constant(task, trained):
        return False
    if trained.dual_gap is not None and not _constant_is_optimal(task, trained):
        return False
    overall, groups = task.columns.overall, task.data.total(_moments_of_positives, task.n_outputs)
    covariances = np.array([group.weight * (group.mean - overall.mean) for group in groups])
    strengths = np.abs(covariances) / np.sqrt(np.where(overall.variance, overall.variance, np.inf))
    lower, upper = task.bounds
    forbidden = np.where(covariances > 0, upper == 0, lower == 0)
    return bool(strengths.any() and forbidden.flat[strengths.argmax()])


def _held_by_a_kink(task: LinearTask, trained: Trained) -> bool:
    """Whether the model is proved constant under a kink, in the loss or the penalty. Only that, or
    a bound, holds a weight at zero although its column tells of the labels."""
    if task.bounds or trained.dual_gap is None or not (task.calculus.kinked or task.l1):
        return False
    return _nearly_constant(task, trained) and _constant_is_optimal(task, trained)


def _nearly_constant(task: LinearTask, trained: Trained) -> bool:
    weights, variance = trained.layers[0][0], task.columns.typical.variance
    return bool(np.einsum("kj,kj,j->k", weights, weights, variance).max() <= LARGEST_SPREAD**2)


def _constant_is_optimal(task: LinearTask, trained: Trained) -> bool:
    """Whether some constant scores are within `tol` of the bound below the optimal objective."""
    assert trained.dual_gap is not None
    ((weights, intercept),) = trained.layers
    # Any scores would do for a proof. The likeliest are the fit's mean ones, or the kink that these
    # are close to, which lies at a round number.
    means: Array = weights @ task.columns.typical.mean + intercept
    kinks = np.round(means - task.calculus.shift_invariant * means.max(), 2)
    mean_loss = validator(task.data, task.calculus, task.units, "identity")
    constant = min(mean_loss([(0 * weights, scores)]) for scores in (means, kinks))
    bound = trained.curve[-1] - trained.dual_gap
    return constant - bound <= min(task.tol or TOL, TOL) * abs(constant)


def _moments_of_positives(samples: Samples, n_outputs: int) -> tuple[Moments, ...]:
    """For each output, those of the rows that have its class or label."""
    nothing = Moments(0.0, *np.zeros((2, samples.shape[1])))
    groups = samples.weights * positives(samples.targets, n_outputs)
    return tuple(samples.matrix.moments(own) if own.any() else nothing for own in groups)
