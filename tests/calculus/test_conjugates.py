"""A loss's height above its tangents: from ramps, from a walk, or from the user's formula."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, xlogy

from sklearn_losses import LinearLossClassifier, losses
from sklearn_losses._calculus.ramps import find_ramps
from sklearn_losses._calculus.table import tabulate
from sklearn_losses._calculus.tangents import gap_to_tangent

from ..linear.problems import data_for

GRID = np.arange(-20_000, 20_001) / 1000
POINTS = np.linspace(-4, 4, 17)[:, None] + 0.013


def ramps_of(value, slope):
    return find_ramps(value, tabulate(slope, 1e-9).knots)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    left=st.sampled_from([-2, -0.5, 0]),
    right=st.sampled_from([0, 0.25, 1]),
    jump=st.sampled_from([0, 0.3, 2]),
    bend=st.sampled_from([0.5, 3]),
    width=st.sampled_from([0.5, 1.5]),
    least=st.sampled_from([0, 0.7]),
)
def test_ramps_give_the_envelope_and_the_conjugate(left, right, jump, bend, width, least):
    """A kink on the left, a flat stretch, and on the right a parabola that turns into a line."""

    def slope(a):
        return bend * np.clip(a - right, 0, width) - jump * (a < left)

    def value(a):
        inside = np.clip(a - right, 0, width)
        return least + jump * np.maximum(left - a, 0) + bend * inside * (a - right - inside / 2)

    ramps = ramps_of(value, slope)
    assert ramps.slope_range == pytest.approx((-jump, bend * width))

    terms = value(GRID) + (GRID - POINTS) ** 2 / (2 * 0.8)
    values, slopes = ramps.envelope(POINTS[:, 0], 0.8)
    assert values == pytest.approx(terms.min(axis=1), abs=1e-5)
    assert slopes == pytest.approx((POINTS[:, 0] - GRID[terms.argmin(axis=1)]) / 0.8, abs=2e-3)

    wanted = np.random.default_rng(0).permutation(np.linspace(-jump, bend * width, 17))[:, None]
    conjugates = (wanted * GRID - value(GRID)).max(axis=1, keepdims=True)
    expected = value(POINTS) + conjugates - wanted * POINTS
    assert ramps.conjugate_gap(value(POINTS), POINTS, wanted) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("share", [1, 1e-7])
def test_a_loss_that_is_curved_however_slightly_has_no_ramps(share):
    def value(m):
        return np.maximum(1 - m, 0) + share * np.logaddexp(0, -m)

    assert ramps_of(value, lambda m: -1.0 * (m < 1) - share * expit(-m)) is None


def logistic(margin):
    return np.logaddexp(0, -margin), -expit(-margin)


def entropy(slope):
    """The logistic loss's conjugate."""
    return xlogy(-slope, -slope) + xlogy(1 + slope, 1 + slope)


def walked(function, points, wanted, curvature=None):
    return gap_to_tangent(
        lambda _, at: function(at), points, *function(points), curvature, wanted, 1e-14
    )


@pytest.mark.parametrize("hint", [None, 1, 1e-3, 1e3])
def test_a_walk_bounds_the_height_above_a_tangent_whatever_the_hint(hint):
    rng = np.random.default_rng(0)
    points = 3 * rng.normal(size=(300, 2))
    wanted = logistic(points + rng.normal(size=(300, 2)) * [0.01, 2])[1]
    curvature = hint and hint * expit(points) * expit(-points)
    exact = logistic(points)[0] + entropy(wanted) - wanted * points
    found = walked(logistic, points, wanted, curvature)
    assert np.isfinite(found).all() and (found >= exact - 1e-14).all()
    assert hint != 1 or (found[:, 0] <= 1.3 * exact[:, 0] + 1e-14).all()


def test_a_walk_crosses_a_kink_and_finds_no_tangent_for_a_slope_beyond_the_losss():
    points, wanted = np.array([[2.0, 2.0, -3.0, 2.0]]), np.array([[1.0, 0.5, 1.0, 1.01]])
    found = walked(lambda r: (np.abs(r), np.sign(r)), points, wanted)
    assert found[0] == pytest.approx([0, 1, 6, np.inf])


def logistic_with(formula):
    class Own(losses.MarginLoss):
        value = staticmethod(lambda margin: logistic(margin)[0])
        derivative = staticmethod(lambda margin: logistic(margin)[1])
        conjugate = staticmethod(formula)

    return LinearLossClassifier(Own())


@pytest.mark.parametrize(
    "wrong",
    [
        lambda slope: -entropy(slope),
        lambda slope: entropy(slope) - 1e-6,
        lambda slope: entropy(slope) * (1 + 1e-4 * (slope < -0.9)),
        lambda slope: entropy(slope) * np.nan,
    ],
    ids=["sign", "constant", "one end", "nan"],
)
def test_a_wrong_conjugate_is_refused_even_after_the_right_one(wrong):
    X, y = data_for("logistic")
    right = logistic_with(entropy).fit(X, y)
    assert right.dual_gap_ <= 1e-4 * right.loss_curve_[-1]
    with pytest.raises(ValueError, match="The conjugate of loss"):
        logistic_with(wrong).fit(X, y)
