"""One fused pass over a network's parameters for each step."""

from __future__ import annotations

import numpy as np

from .._runtime import kernel
from .._typing import Array


@kernel
def adam(params: Array, gradient: Array, state: Array, spans: Array, numbers: Array) -> None:
    """Adam (Kingma and Ba, 2015), with the gradient of the L2 penalty added on the way.

    `spans` holds each layer's start, first intercept and end. `numbers` has the type of the
    parameters, so that float32 stays float32.
    """
    rate, alpha, new_mean, new_square, epsilon, tiny, zero = numbers
    for layer in range(len(spans)):
        for part in range(2):
            cut = slice(spans[layer, part], spans[layer, part + 1])
            weights, slopes, means, squares = (
                params[cut],
                gradient[cut],
                state[0][cut],
                state[1][cut],
            )
            decay = zero if part else alpha
            for i in range(len(weights)):
                slope = slopes[i] + decay * weights[i]
                mean = means[i] + new_mean * (slope - means[i])
                square = squares[i] + new_square * (slope * slope + tiny - squares[i])
                weight = weights[i] - rate * mean / (np.sqrt(square) + epsilon)
                # Dead units decay into denormal numbers, which slow every later product.
                means[i], squares[i] = mean if abs(mean) > tiny else zero, square
                weights[i] = weight if abs(weight) > epsilon * epsilon else zero


@kernel
def momentum(params: Array, gradient: Array, state: Array, spans: Array, numbers: Array) -> None:
    """SGD with Nesterov momentum, and the L2 penalty as a proximal step, which cannot diverge."""
    rate, alpha, carry, scale, tiny, one, zero = numbers
    for layer in range(len(spans)):
        for part in range(2):
            cut = slice(spans[layer, part], spans[layer, part + 1])
            weights, slopes, velocities = params[cut], gradient[cut], state[0][cut]
            keep = one if part else one / (one + rate * alpha / (one - carry))
            for i in range(len(weights)):
                velocity = carry * velocities[i] + scale * slopes[i]
                weight = (weights[i] - rate * (carry * velocity + scale * slopes[i])) * keep
                velocities[i] = velocity if abs(velocity) > tiny else zero
                weights[i] = weight if abs(weight) > tiny else zero
