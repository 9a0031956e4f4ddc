"""Losses as users write them."""

import numpy as np
from scipy.special import logsumexp

from sklearn_losses import losses


def bare_hinge(margin):
    return np.maximum(0, 1 - margin)


def bare_logistic(margin):
    return np.logaddexp(0, -margin)


class SoftHinge(losses.MarginLoss):
    def __init__(self, sharpness=3.0):
        self.sharpness = sharpness

    @staticmethod
    def value(margin, sharpness):
        return np.logaddexp(0, sharpness * (1 - margin)) / sharpness


class RoundedHinge(losses.MarginLoss):
    """A hinge whose corner is a parabola from 1 - h to 1 + h."""

    def __init__(self, h=0.05):
        self.h = h

    @staticmethod
    def value(margin, h):
        short = 1 - margin
        return np.where(np.abs(short) < h, (short + h) ** 2 / (4 * h), np.maximum(short, 0))


class OwnSoftmax(losses.MulticlassLoss):
    @staticmethod
    def value(y, scores):
        return logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]
