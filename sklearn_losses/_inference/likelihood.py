"""The errors that a likelihood implies: the dispersion times the inverse of Fisher's information.

A loss is the deviance of a generalised linear model if its slope is b(score) * (mean(score) - y).
That is read from its formula, as are the mean and whether the family has a dispersion to estimate
(McCullagh and Nelder, 1989, chapters 2 and 9).
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._typing import Array
from .hessian import Hessian
from .rows import BlockRows

MISMATCH = 1e-4  # above the error of a numerical derivative


class Likelihood(NamedTuple):
    """The covariance is `scale` times the inverse of the `information`."""

    information: Array
    scale: float
    estimated: bool  # whether the scale is, from the residuals


def likelihood_of(hessian: Hessian, total_weight: float, spare_rows: float) -> Likelihood:
    """`spare_rows` are the residual degrees of freedom."""
    fit, calculus = hessian.fit, hessian.fit.problem.calculus
    if calculus.loss.log_likelihood:
        return Likelihood(hessian.matrix, 1 / (total_weight * fit.height), False)
    if not (calculus.coupled or calculus.kinked):
        targets = fit.sum(_extreme_targets)
        ends = (min(targets), max(targets)) if min(targets) < max(targets) else (0.25, 0.75)
        misfits, pearson, others, (b, b_squared), information = fit.sum(
            _as_deviance, *ends, float(fit.unit[0]), hessian.columns
        )
        if not misfits:
            # Poisson's and the binomial family are those with a constant b, and a mean whose
            # derivative is the mean or mean * (1 - mean). Their dispersion is 1.
            if not others.all() and b_squared - b**2 < (MISMATCH * b) ** 2:
                return Likelihood(information, b / (fit.unit[0] * total_weight), False)
            return Likelihood(information, pearson / spare_rows, True)
    raise ValueError(
        f"robust=False takes the loss for a likelihood, whose curvature is also the variance of "
        f"its slope. Loss {calculus.loss!r} is not known to be one, as least squares, the "
        "logistic, Poisson, gamma and Tweedie losses are. Use robust=True."
    )


def _extreme_targets(rows: BlockRows) -> list[float]:
    targets = rows.targets[rows.weights > 0]
    return [float(targets.min()), float(targets.max())] if len(targets) else []


def _as_deviance(
    rows: BlockRows, low: float, high: float, unit: float, columns: Array
) -> tuple[Any, ...]:
    """The number of rows whose slope is not straight in y; Pearson's statistic; the numbers that
    are not of Poisson's family and not of the binomial; two moments of b; and the information."""
    calculus, scores, counted = rows.calculus, rows.state.scores, rows.weights[:, None] > 0
    at_low, between, at_high = (
        calculus.value_and_slope(np.full(scores.shape, y), scores)[1]
        for y in (low, low + (high - low) / 3, high)
    )
    b = (at_low - at_high) / (high - low)
    straight = np.abs(at_low - b * (high - low) / 3 - between) < MISMATCH * b * (high - low)
    mean = np.where(straight & counted, low + at_low / b, high)
    expected = calculus.curvature(mean, scores)
    pearson = rows.weights @ np.where(counted, rows.state.slopes**2 / expected.diagonal, 0)[:, 0]
    rates = expected.diagonal / (b * unit)
    others = [
        np.count_nonzero(counted & ~np.isclose(rates, variance, 100 * MISMATCH, MISMATCH))
        for variance in (mean, mean * (1 - mean))
    ]
    b = np.where(counted, b, 0)[:, 0]
    information = rows.features.design.grams(expected.diagonal * rows.weights[:, None], columns)[0]
    moments = np.array([rows.weights @ b, rows.weights @ b**2])
    return np.count_nonzero(counted & ~straight), pearson, np.array(others), moments, information
