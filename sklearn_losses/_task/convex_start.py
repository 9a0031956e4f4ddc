"""Where the fit of a loss that is not convex begins: at the fit of one that is.

From zero, a bounded loss finds it cheapest to give up on whole classes, and then has no slope left
by which to win them back.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._calculus.base import Calculus
from .._calculus.multiclass import MulticlassCalculus
from .._calculus.scalar import ScalarCalculus
from .._typing import Array
from ..losses import CrossEntropy, Huber, Logistic, MulticlassLoss, MultiScoreLoss, ResidualLoss
from ..losses.base import is_general
from .label_weights import LabelWeighted
from .layers import Layers
from .stream import Stream
from .task import Monitor, Task, Trained, WarmStart

# The iterations or epochs of the convex fit: enough to tell the classes apart, and too few for a
# network to learn the wrong labels by heart.
ITERATIONS = 20
# The share that a network keeps of the convex fit's change in log(alpha). A bounded loss tunes
# alpha badly itself, and needs less of it against wrong labels.
INHERITED = 0.5


def with_convex_start(task: Task, train: Callable[[Task, Monitor], Trained]) -> Task:
    """The task, to start from a convex fit unless it is convex or has a start of its own."""
    if task.calculus.convex or task.start or task.stream:
        return task
    loss, regressor = task.calculus.loss, isinstance(task.units.centre, np.ndarray)
    if regressor and (isinstance(loss, MultiScoreLoss) or is_general(loss)):
        return task  # a regressor's scores need not be in y's unit; they start at the best constant
    trained = train(replace(task, calculus=_convex_relative(task)), _Countdown())
    left = Stream(task.seed, scaling=trained.scaling, alpha_factor=trained.alpha_factor**INHERITED)
    return replace(task, start=WarmStart(task.units.restored(trained.layers), task.units, left))


class _Countdown:
    """A `Monitor` that stops a solver after ITERATIONS."""

    stops_early = False

    def begin(self, solver: str, max_iter: int) -> None:
        self.left = ITERATIONS

    def __call__(self, layers: Callable[[], Layers]) -> bool:
        self.left -= 1
        return not self.left


def _convex_relative(task: Task) -> Calculus:
    """A smooth convex loss of the same targets, whose slope is bounded."""
    loss = task.calculus.loss
    if isinstance(loss, MulticlassLoss):
        softmax = CrossEntropy() if loss.soft_labels else _CrossEntropyOfIndices()
        return MulticlassCalculus(softmax, task.n_outputs)
    relative = ScalarCalculus(Huber(1.0) if isinstance(loss, ResidualLoss) else Logistic())
    if isinstance(task.calculus, LabelWeighted):
        return LabelWeighted(relative, task.calculus.present, task.calculus.absent)
    return relative


class _CrossEntropyOfIndices(MulticlassLoss):
    log_likelihood = True

    @staticmethod
    def value_and_derivative(y: Array, scores: Array) -> tuple[Array, Array]:
        true = (np.arange(scores.shape[1])[:, None] == y).T
        return CrossEntropy.value_and_derivative(true, scores)

    @staticmethod
    def value(y: Array, scores: Array) -> Array:
        return _CrossEntropyOfIndices.value_and_derivative(y, scores)[0]
