"""Negative log-likelihoods that learn a spread beside the mean."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np
from scipy.special import digamma, expit, gammaln

from .._typing import Array
from .multi_score import MultiScoreLoss

_STIRLING = 100.0  # from here, the terms that its series leave out are below 1e-13


class Gaussian(MultiScoreLoss):
    """The normal distribution's negative log-likelihood, with a mean and an sd for each row.

    The loss is

        ((y - mean)^2 + min_sd^2) / (2 * sd^2) + log(sd) + log(2 * pi) / 2.

    The scores are the mean and log(sd).

    Parameters
    ----------
    min_sd : float, default=None
        The least sd that is worth predicting. With 0, the loss falls without limit on any row that
        the mean fits exactly. `None` is a thousandth of the scale of y.

    Examples
    --------
    >>> Gaussian(min_sd=0)([0.0, 2.0], [[0.0, 0.0], [0.0, 0.0]]).round(3)
    array([0.919, 2.919])
    """

    scores = ("mean", "log_sd")
    log_likelihood = True
    ranges: ClassVar = {"min_sd": (0, np.inf)}
    relative_defaults: ClassVar = {"min_sd": 1e-3}

    def __init__(self, min_sd: float | None = None) -> None:
        self.min_sd = min_sd

    @staticmethod
    def value(y: Array, mean: Array, log_sd: Array, min_sd: float) -> Array:
        squares = (y - mean) ** 2 + min_sd**2
        return squares * np.exp(-2 * log_sd) / 2 + log_sd + math.log(2 * math.pi) / 2

    @staticmethod
    def derivative(y: Array, mean: Array, log_sd: Array, min_sd: float) -> tuple[Array, Array]:
        precision = np.exp(-2 * log_sd)
        return (mean - y) * precision, 1 - ((y - mean) ** 2 + min_sd**2) * precision

    @staticmethod
    def curvature(y: Array, mean: Array, log_sd: Array, min_sd: float) -> tuple[Array, Array]:
        precision = np.exp(-2 * log_sd)
        return precision, 2 * ((y - mean) ** 2 + min_sd**2) * precision


class NegativeBinomial(MultiScoreLoss):
    """The negative log-likelihood of counts whose variance is mean + dispersion * mean^2.

    This is the NB2 model (Cameron and Trivedi, 1986). The score is log(mean), and the constant is
    log(dispersion). With r = 1 / dispersion and p = mean / (mean + r), the loss is

        -log(binomial(y + r - 1, y)) - y * log(p) - r * log(1 - p).

    Examples
    --------
    >>> NegativeBinomial()([0, 1], [0.0, 0.0], {"log_dispersion": 0.0}).round(3)
    array([0.693, 1.386])
    """

    scores = ("log_mean",)
    constants = ("log_dispersion",)
    log_likelihood = True
    link = "log"
    y_range = "[0, inf)"

    @staticmethod
    def value(y: Array, log_mean: Array, log_dispersion: Array) -> Array:
        r, log_odds = np.exp(-log_dispersion), log_mean + log_dispersion
        misfit = (y + r) * np.logaddexp(0, log_odds) - y * log_mean
        return misfit + gammaln(y + 1) - _log_rising(y, r)

    @staticmethod
    def derivative(y: Array, log_mean: Array, log_dispersion: Array) -> tuple[Array, Array]:
        r, log_odds = np.exp(-log_dispersion), log_mean + log_dispersion
        slope = r * expit(log_odds) - y * expit(-log_odds)
        return slope, slope + r * (_digamma_rise(y, r) - np.logaddexp(0, log_odds))


def _log_rising(y: Array, r: Array) -> Array:
    """log(gamma(r + y) / gamma(r) / r^y), by Stirling's series where the two would cancel."""
    end = r + y
    series = (end - 0.5) * np.log1p(y / r) - y + (1 / end - 1 / r) / 12 - (end**-3 - r**-3) / 360
    return np.where(r > _STIRLING, series, gammaln(end) - gammaln(r) - y * np.log(r))


def _digamma_rise(y: Array, r: Array) -> Array:
    """digamma(r + y) - digamma(r), likewise."""
    end = r + y
    series = np.log1p(y / r) + y / (2 * r * end) - (end**-2 - r**-2) / 12 + (end**-4 - r**-4) / 120
    return np.where(r > _STIRLING, series, digamma(end) - digamma(r))
