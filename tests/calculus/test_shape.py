"""A function has one shape, whichever kind of loss it is written as."""

import numpy as np
import pytest

from sklearn_losses._calculus.frame import Frame
from sklearn_losses._calculus.shape import Curve, shape_of_lines, shape_of_scores

# Each with whether it is convex, and whether it has a kink.
FUNCTIONS = {
    "square": (lambda r: r**2, True, False),
    "softplus": (lambda r: np.logaddexp(0, -r), True, False),
    "pseudo-Huber": (lambda r: np.sqrt(1 + r**2) - 1, True, False),
    "hinge": (lambda r: np.maximum(1 - r, 0), True, True),
    "elastic": (lambda r: np.abs(r) + r**2, True, True),
    "Cauchy": (lambda r: np.log1p(r**2), False, False),
    "bent far out": (lambda r: np.minimum(r**2, 1e6), False, False),
}


def trial_rows(count):
    rng = np.random.default_rng(0)
    return rng.normal(size=(count, 3)), rng.normal(size=(count, 3))


@pytest.mark.parametrize(("function", "convex", "kinked"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_every_kind_of_loss_finds_the_same_shape(function, convex, kinked):
    shapes = (
        Curve(function).shape,
        shape_of_lines(lambda y, s: function(y - s), np.array([-1.0, 0.5]), Frame())[0],
        shape_of_scores(lambda y, s: function(y - s).sum(axis=1), trial_rows),
    )
    assert [(shape.convex, shape.kinked) for shape in shapes] == [(convex, kinked)] * 3


@pytest.mark.parametrize(
    ("function", "flat", "unbounded"),
    [(np.zeros_like, True, False), (np.negative, False, True), (np.abs, False, False)],
)
def test_a_function_without_a_minimum_is_found_out(function, flat, unbounded):
    along_lines = shape_of_lines(lambda y, s: function(s), np.zeros(2), Frame())[0]
    for shape in Curve(function).shape, along_lines:
        assert (shape.flat, shape.unbounded) == (flat, unbounded)


def test_a_table_finds_a_slight_kink_or_dent_on_a_curved_loss():
    def with_hinge(share):
        return Curve(lambda m: np.logaddexp(0, -m) + share * np.maximum(1 - m, 0))

    (kink,) = with_hinge(0.01).kinks
    assert (kink.position, kink.high - kink.low) == pytest.approx((1, 0.01), rel=0.05)
    assert with_hinge(0.01).shape.convex and not with_hinge(-0.01).shape.convex
