"""Where the fit of a softmax begins: at linear discriminant analysis.

That is the softmax model of Gaussian classes with one covariance (Hastie, Tibshirani and Friedman,
4.3). At zero scores every class rivals every other, so a Hessian taken there says little of what
lies ahead, and it takes several iterations to come as far.
"""

from __future__ import annotations

import numpy as np

from .._calculus.multiclass import MulticlassCalculus
from .._typing import Array
from .newton_system import affordable, cholesky, solve_factored_for_each
from .objective import Objective
from .problem import Problem
from .shard import LinearShard
from .work import Work

WORTH = 2.5  # iterations of L-BFGS, which the covariance may cost
# The covariance stands for the loss's Hessian over its curvature, of about 1 / (this * classes).
RIDGE = 4.0
ANY_GAIN = 0.9  # Wolfe's curvature constant
RAREST = 1e-12  # the share of a class that weighs nothing


def suits_discriminant(problem: Problem) -> bool:
    calculus, width = problem.calculus, problem.shape[1]
    if not (isinstance(calculus, MulticlassCalculus) and calculus.softmax_link):
        return False
    work = Work.of(problem, problem.data.shape[0])
    cheap = affordable(1, width) and work.covariance <= WORTH * work.iteration
    return cheap and problem.penalty.smooth


def move_to_discriminant(objective: Objective) -> None:
    """From zero."""
    problem = objective.problem
    shares, sums, second_moments = objective.shards.sum(_class_moments)
    shares, centre = np.maximum(shares, RAREST), sums.sum(axis=0)
    deviations = sums / shares[:, None] - centre
    # The covariance within the classes, plus centre centre'. That term makes it invertible beside
    # a constant column, and its inverse then takes `centre` to the weights whose scores are all 1.
    within = second_moments - (deviations.T * shares) @ deviations
    factor = cholesky(within, RIDGE * len(shares) * problem.penalty.l2)
    solved = solve_factored_for_each(factor, np.concatenate([deviations, centre[None]]))
    weights, ones = solved[:-1], solved[-1]
    # Real classes have heavier tails. Scores that are too sure of their outliers would leave those
    # no curvature, so they are tempered by the classes' Mahalanobis distance from the centre.
    weights /= np.sqrt(1 + shares @ np.vecdot(weights, deviations))
    intercepts = np.log(shares) - np.vecdot(weights, deviations / 2 + centre)
    objective.search(problem.centred(weights + intercepts[:, None] * ones), ANY_GAIN)


def _class_moments(shard: LinearShard) -> tuple[Array, Array, Array]:
    """Each class's share of the weight, its weighted sum of rows, and X' diag(weights) X."""
    calculus = shard.calculus
    assert isinstance(calculus, MulticlassCalculus)
    classes = shard.joined(lambda rows: calculus.link_terms(shard.targets[rows]) * 1.0)
    (second_moments,) = shard.features.design.grams(shard.weights[:, None])
    return shard.weights @ classes, shard.backward(classes), second_moments
