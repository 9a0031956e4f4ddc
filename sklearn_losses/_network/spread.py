"""A learnt spread, corrected on held-out rows.

A network's residuals are smaller on its training rows than on new ones, so the spread that it
learns from them is too small, and varies too much. Under such a loss, each member never trains on
its own fold. Every output but the first then gets the shift and the slope that suit those rows
best, as a classifier's scores do in Platt's method (1999).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from .._task.layers import curves_of, with_curves
from .._task.task import Trained
from .._typing import Array
from .tuning import TunedDescent


def with_held_out_spread(trained: Trained, tuned: TunedDescent) -> Trained:
    scores = tuned.held_out_scores()
    means = tuned.weights @ scores
    deviations, k = scores - means, len(means) - 1

    def slopes_and_shifts(x: Array) -> tuple[Array, Array]:
        return np.append(1, x[:k]), np.append(0, x[k:])

    def loss_and_gradient(x: Array) -> tuple[float, Array]:
        slopes, shifts = slopes_and_shifts(x)
        losses, rates = tuned.losses_and_slopes(means + shifts + slopes * deviations)
        gradient = np.append(
            tuned.weights @ (rates * deviations)[:, 1:], tuned.weights @ rates[:, 1:]
        )
        return tuned.weights @ losses, gradient

    start, bounds = np.repeat([1.0, 0.0], k), [(0, None)] * k + [(None, None)] * k
    found = minimize(loss_and_gradient, start, jac=True, bounds=bounds)
    # Chance alone gains this much, since each output's curvature is about 1. The correction is
    # shrunk by that share of its gain (James and Stein, 1961).
    slopes, shifts = slopes_and_shifts(found.x)
    rates = tuned.losses_and_slopes(means + shifts + slopes * deviations)[1]
    by_chance = (tuned.weights**2 @ rates[:, 1:] ** 2).sum()
    if not (gain := loss_and_gradient(start)[0] - found.fun) > by_chance:
        return trained
    slopes, shifts = slopes_and_shifts(found.x + by_chance / gain * (start - found.x))
    weights, intercept = trained.layers[-1]
    last = slopes[:, None] * weights, means + shifts + slopes * (intercept - means)
    layers = with_curves([*trained.layers[:-1], last], curves_of(trained.layers))
    return replace(trained, layers=layers)
