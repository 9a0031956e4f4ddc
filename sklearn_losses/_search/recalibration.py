"""Leave-one-out probabilities of a classifier whose scores are calibrated.

A fit without a row also calibrates without it. So the rows on which the calibration depends most
get real fits, until what the others could change in the log loss is within its limit.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._linear.refits import LOSS_SHARE
from .._typing import Array

FIRST_REFITS = 4  # each later round takes half as many as have been made
# The influence is that of a plain logistic regression, which calibration resembles. Unless it is
# below this share of the limit, real fits must bear it out.
UNCHECKED_SHARE = 0.25


class Labels(NamedTuple):
    """The rows' true labels, in the shape of their probabilities."""

    truth: Array
    weights: Array  # they sum to 1
    multilabel: bool

    @classmethod
    def of(cls, targets: Array, weights: Array, n_classes: int, multilabel: bool) -> Labels:
        """From a task's class indices, signs or distributions."""
        if targets.ndim == 1:
            return cls(np.eye(n_classes)[targets], weights, multilabel)
        truth = np.maximum(targets, 0.0)
        return cls(
            np.c_[1 - truth, truth] if truth.shape[1] < n_classes else truth, weights, multilabel
        )

    def log_losses(self, probabilities: Array) -> Array:
        """Of shape (rows, 1)."""
        terms = self.truth * np.log(probabilities)
        if self.multilabel:
            terms += (1 - self.truth) * np.log1p(-probabilities)
        return -terms.sum(axis=1, keepdims=True)


def recalibrated(
    model: Any,
    scores: Array,
    common: Array,
    labels: Labels,
    fit_without: Callable[[int], tuple[Any, Array]],
    most: int,
) -> Array | None:
    """The probabilities, from the held-out `scores` of `model`'s rows; None if they would take more
    than `most` refits. `fit_without` gives the model of all the rows but one, and that row's scores
    under it.

    Leaving a row out also adds its row of `common` to all the scores, which a new calibration takes
    off again. Under a strong penalty, that is most of the row's move.
    """
    scores = scores - common
    probabilities = model._predictor().response(scores)
    guessed, weights = labels.log_losses(probabilities)[:, 0], labels.weights
    steps, influence = _influence(scores, probabilities, labels)
    # Without the only row of a class, a model has other classes, and nothing to say of that one.
    alone = np.count_nonzero(labels.truth * weights[:, None], axis=0) == 1
    served = (weights > 0) & (labels.multilabel | ~labels.truth[:, alone].any(axis=1))
    waiting = np.flatnonzero(served)[np.argsort(-influence[served])]
    doubt, done = influence[waiting].sum() / UNCHECKED_SHARE, 0
    losses = guessed
    # Where most rows have needed a fit, the others get theirs too.
    while len(waiting) and (len(waiting) <= done < most or doubt > LOSS_SHARE * (weights @ losses)):
        if done >= most:
            return None
        rows, waiting = np.split(waiting, [max(FIRST_REFITS, done // 2)])
        drifts = []  # of the waiting rows' log loss, under these rows' calibrations
        for row in rows:
            own, own_scores = fit_without(row)
            probabilities[row] = own._predictor().response(own_scores[None])[0]
            others = labels.log_losses(own._predictor().response(scores + common[row]))
            drifts.append(weights[waiting] @ (others[:, 0] - guessed)[waiting])
        losses, done = labels.log_losses(probabilities)[:, 0], done + len(rows)
        ratio = weights[rows] @ np.abs(losses - guessed)[rows] / influence[rows].sum()
        drift = abs(np.mean(drifts)) + np.std(drifts) / np.sqrt(len(drifts))
        doubt = max(ratio, 1) * influence[waiting].sum() + drift
    moved = scores + steps / model.score_multiplier_
    probabilities[waiting] = model._predictor().response(moved)[waiting]
    return probabilities


def _influence(scores: Array, probabilities: Array, labels: Labels) -> tuple[Array, Array]:
    """Leave each row out of a logistic regression of the labels on each score (Pregibon, 1981).

    With z = (1, score), returns the step in its log-odds, w * error * z' inv(H) z; and what that
    adds to the mean log loss, which is w * error times the step.
    """
    chances, truth = (array[:, -scores.shape[1] :] for array in (probabilities, labels.truth))
    weights = labels.weights[:, None]
    curvature = weights * chances * (1 - chances)
    total = curvature.sum(axis=0)
    squares = (scores - (curvature * scores).sum(axis=0) / total) ** 2
    forms = 1 / total + squares / ((curvature * squares).sum(axis=0) + 1e-300)
    # A row that is well predicted still moves the other rows' scores, and so the regression.
    errors = np.abs(chances - truth)
    typical = np.maximum(errors, np.sqrt(labels.weights @ errors**2))
    return weights * (chances - truth) * forms, (weights**2 * errors * typical * forms).sum(axis=1)
