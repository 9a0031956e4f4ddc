"""Fitted copies of a linear estimator at several alphas, from one reading of the data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from .._linear.training_path import Solved, train_path
from .._task.label_weights import LabelWeighted
from .._task.predictor import Predictor
from .._task.task import Task
from .progress import Progress
from .supervised import Targets


def has_path(task: Task) -> bool:
    """Whether the task is one convex problem, whose optimum does not depend on the way to it."""
    return task.calculus.convex and not isinstance(task.calculus, LabelWeighted)


def fit_path(
    model: Any, task: Task, targets: Targets, alphas: Sequence[float], warm: bool, calibrated: bool
) -> Iterator[tuple[Any, Solved]]:
    """Yield a fitted copy of the `model` that read the task, for each of `alphas`, which fall.

    Unless `calibrated`, a classifier's probabilities are those of its raw scores.
    """
    path = train_path([model._linear_task(task, alpha) for alpha in alphas], warm)
    progress = Progress(model, None, None)
    for alpha in alphas:
        fitted = copy(model)
        fitted.alpha = alpha
        with np.errstate(all="ignore"):
            solved = next(path)
            describe = partial(fitted._describe, targets, alpha)
            loss = targets.attributes["loss_"]
            trained, layers, attributes = fitted._run(
                lambda _, found=solved: found.trained, describe, loss, task.units, progress, None
            )
            if calibrated:
                attributes |= fitted._calibrate(task, targets, Predictor(layers), trained.duals)
        vars(fitted).update(attributes)
        fitted._warn_if_short(trained.status)
        yield fitted, solved
