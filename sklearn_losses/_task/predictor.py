"""A fitted model, linear or not, as a function of X: what every way of predicting runs."""

from __future__ import annotations

from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from .._data.matrix import as_matrix, row_blocks
from .._typing import Array
from ..losses.ranking import unit_rows
from .layers import ACTIVATIONS, Layers, curves_of
from .ordering import class_probabilities

LEAST_MULTIPLIER = 1e-3


class Link(Enum):
    """What turns scores into the model's response."""

    IDENTITY = "the scores themselves"
    EXP = "their exponentials, where the scores are logarithms of means"
    UNIT_LENGTH = "each row's scores, scaled to length 1"
    SOFTMAX = "a distribution over the classes; a single score is the second class's log-odds"
    SIGMOID = "a probability for each label"
    CUMULATIVE = "a distribution over ordered classes, from the log-odds of passing each threshold"


class Calibration(NamedTuple):
    """log-odds = multiplier * score + offset. Each is a number, or one for each output."""

    multiplier: Array | float = 1.0
    offset: Array | float = 0.0


class Predictor(NamedTuple):
    """response = link(calibration(scores)), where the scores are the last layer's outputs.

    It holds no estimator, so a later fit does not change a lazy prediction.
    """

    layers: Layers  # in the units of X and y
    activation: str = "identity"  # between layers
    link: Link = Link.IDENTITY
    calibration: Calibration = Calibration()
    rising: bool = False  # whether each row's scores are first sorted, as quantiles must be
    # Whether probabilities are held to agree with `predict`, for all outputs or for each. Where the
    # calibration would make another outcome likelier, the two are then made equally likely but for
    # LEAST_MULTIPLIER times the difference in their scores.
    agrees: Array | bool = True
    ranks: Array | None = None  # of ordered classes, whose scores are margins as in `ordering.py`
    first_only: bool = False  # whether the other scores, such as a spread, are no response

    @property
    def n_offsets(self) -> int:
        """The columns of an offset. Thresholds share one score."""
        return len(self.layers[-1][0]) if self.ranks is None else 1

    def calibration_stages(self) -> tuple[Calibration | None, Calibration]:
        """The calibration of the outputs that need not agree with `predict`, if there are any, and
        that of the others. The first is applied to the scores, and the second by the link, which
        keeps the outcome with the highest score the likeliest."""
        if np.all(self.agrees):
            return None, self.calibration
        if not np.any(self.agrees):
            return self.calibration, Calibration()
        parts = list(zip(self.calibration, Calibration()))
        return (
            Calibration(*(np.where(self.agrees, neutral, own) for own, neutral in parts)),
            Calibration(*(np.where(self.agrees, own, neutral) for own, neutral in parts)),
        )

    def scores(self, X: Any) -> Array:
        """An (n, outputs) array, float32 if X is. A row that is not finite gives such scores."""
        n_rows, first = X.shape[0], self.layers[0][0]
        more_digits = X.dtype == np.float32 and first.dtype == np.float64
        curves = curves_of(self.layers)
        if len(self.layers) == 1 and curves is None and not more_digits:
            return self._forward(X)
        widest = max(len(weights) for weights, _ in self.layers)
        widest = widest if curves is None else max(widest, curves.n_values)
        if more_digits:
            # Rounding the weights could lose all their digits beside a column's offset. `size`
            # counts the stored entries of a sparse matrix.
            width = max(widest, X.size // max(n_rows, 1))
            scores = np.empty((n_rows, len(self.layers[-1][0])), np.float32, order="F")
            for rows in row_blocks(n_rows, width, max(2**18, first.size)):
                scores[rows] = self._forward(X[rows].astype(float))
            return scores
        if n_rows * widest > 2**20 and n_rows > 1024:
            blocks = row_blocks(n_rows, widest, 2**18, least=1024)  # hidden units stay in cache
            return np.concatenate([self._forward(X[rows]).T for rows in blocks], axis=1).T
        return self._forward(X)

    def _forward(self, X: Any) -> Array:
        (weights, intercept), *deeper = self.layers
        if (curves := curves_of(self.layers)) is None:
            scores = as_matrix(X).dot(weights)
        else:
            scores = as_matrix(X).dot(weights[:, : X.shape[1]])
            scores += (weights[:, X.shape[1] :] @ curves.at(X).T).T
        scores += intercept
        if not deeper:
            return scores
        # An activation could turn an infinity into an ordinary number.
        poison, units = 0 * scores[:, 0], scores.T
        for weights, intercept in deeper:
            ACTIVATIONS[self.activation][0](units)
            units = weights.astype(units.dtype, copy=False) @ units
            units += intercept[:, None]
        units += poison
        return units.T

    def response(self, scores: Array, overwrite: bool = False) -> Array:
        """Predicted targets, embeddings or probabilities.

        Probabilities lie strictly between 0 and 1. With `overwrite`, they may take the scores'
        place: fresh memory costs more than a softmax.
        """
        if self.first_only:
            scores = scores[:, :1]
        if self.rising:  # it never raises the quantiles' loss (Chernozhukov et al., 2010)
            scores = np.sort(scores, axis=1)
        if self.link is Link.IDENTITY:
            return scores
        if self.link is Link.EXP:
            return np.exp(scores)
        if self.link is Link.UNIT_LENGTH:
            return unit_rows(scores)[0]
        if self.ranks is not None:
            return class_probabilities(self.ranks, self._cumulative_log_odds(scores))
        free, held = self.calibration_stages()
        if free is not None:
            scores = scores if overwrite else scores.copy(order="F")
            scores *= np.asarray(free.multiplier, scores.dtype)
            scores += np.asarray(free.offset, scores.dtype)
        if self.link is Link.SOFTMAX and scores.shape[1] > 1:
            return _softmax(scores if overwrite else scores.copy(order="F"), held)
        lower, upper = _sigmoid_pair(scores, held)
        if self.link is Link.SIGMOID:
            return np.where(scores > 0, upper, lower)
        return np.where((scores.T > 0) == [[False], [True]], upper.T, lower.T).T

    def _cumulative_log_odds(self, margins: Array) -> Array:
        """The median class is that of `predict` if each has the sign of its margin."""
        multiplier, offset = (np.asarray(part, margins.dtype) for part in self.calibration)
        log_odds, least = margins * multiplier + offset, margins * LEAST_MULTIPLIER
        if not np.all(self.agrees):
            return log_odds
        return np.where(margins > 0, np.maximum(log_odds, least), np.minimum(log_odds, least))


def least_log_odds(info: np.finfo) -> float:
    """Odds stay far enough above the smallest normal number to be divided by their total."""
    return 0.9 * np.log(info.tiny)


def _softmax(scores: Array, calibration: Calibration) -> Array:
    """In place. The highest score gets the highest probability, even at a near tie."""
    info = np.finfo(scores.dtype)
    multiplier, offset = (np.asarray(part, scores.dtype) for part in calibration)
    for rows in row_blocks(len(scores), scores.shape[1], 2**17, least=256):  # of cache size
        logs, calibrated = scores[rows], None
        if multiplier.ndim:
            calibrated = logs * multiplier
            calibrated += offset
        logs -= logs.max(axis=1, keepdims=True)
        beaten = logs < 0
        if calibrated is not None:
            calibrated -= calibrated.max(axis=1, keepdims=True)
            logs *= LEAST_MULTIPLIER
            np.minimum(logs, calibrated, out=logs)
        elif multiplier != 1:
            logs *= multiplier
        np.clip(logs, least_log_odds(info), -8 * info.eps, out=logs)  # rounding must not tie
        logs *= beaten
        odds = np.exp(logs, out=logs)
        # The factor keeps a certain class below 1.
        odds *= (1 - info.eps) / odds.sum(axis=1, keepdims=True)
    return scores


def _sigmoid_pair(scores: Array, calibration: Calibration) -> tuple[Array, Array]:
    """The probabilities of the outcome that a score's sign is against, and of the other."""
    info = np.finfo(scores.dtype)
    multiplier, offset = (np.asarray(part, scores.dtype) for part in calibration)
    logs = np.abs(scores) * -multiplier
    if offset.any():
        logs = logs - np.where(scores > 0, offset, -offset)
        logs = np.minimum(logs, np.abs(scores) * -LEAST_MULTIPLIER)
    odds = np.exp(np.maximum(logs, least_log_odds(info)))
    lower = np.minimum(odds / (1 + odds), 0.5 - info.eps)
    return lower, np.minimum(1 - lower, 1 - info.epsneg)
