"""The penalty of one weight, against its formula on a fine grid."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_losses._linear.elastic_net import ElasticNet
from sklearn_losses._linear.penalty import SmoothPenalty

GRID = np.arange(-20_000, 20_001) / 1000  # it holds every kink and bound below
BOUNDS = [None, (0, np.inf), (-np.inf, -0.5), (-1, 2), (0.5, 0.5)]
each_penalty = given(
    l2=st.sampled_from([0, 0.5, 2]),
    l1=st.sampled_from([0, 0.3, 1]),
    bounds=st.sampled_from(BOUNDS),
    x=st.sampled_from([-3, -1, -0.2, 0, 0.1, 0.5, 2.5]),
    slope=st.floats(-4, 4),
)
seeded = settings(derandomize=True, deadline=None, max_examples=120, database=None)


def make(l2, l1, bounds):
    """The penalty, and its formula."""
    lower, upper = bounds or (-np.inf, np.inf)

    def formula(w):
        return np.where((lower <= w) & (w <= upper), l2 / 2 * w**2 + l1 * np.abs(w), np.inf)

    l2s, l1s, lowers, uppers = np.array([[l2], [l1], [lower], [upper]], float)
    return ElasticNet(l2s, l1s if l1 else None, bounds and (lowers, uppers)), formula


def cell(number):
    return np.array([[number]], float)


@seeded
@each_penalty
def test_the_conjugate_gap_is_the_height_above_the_tangent(l2, l1, bounds, x, slope):
    penalty, formula = make(l2, l1, bounds)
    x, v = penalty.within_bounds(cell(x)), penalty.nearest_slopes(cell(slope))
    assert penalty.value(x).item() == pytest.approx(formula(x).item())
    conjugate = (v.item() * GRID - formula(GRID)).max()
    expected = (formula(x) + conjugate - v * x).item()
    assert penalty.conjugate_gap(x, v).item() == pytest.approx(expected, abs=1e-6)


@seeded
@each_penalty
def test_a_slope_is_moved_only_if_it_has_no_tangent(l2, l1, bounds, x, slope):
    penalty, formula = make(l2, l1, bounds)

    def has_tangent(v):
        heights = v * GRID - formula(GRID)
        return heights.max() <= heights[1000:-1000].max() + 1e-9

    nearest = penalty.nearest_slopes(cell(slope)).item()
    assert has_tangent(nearest)
    assert nearest == slope or not has_tangent(nearest + np.copysign(1e-6, slope - nearest))


@seeded
@each_penalty
def test_the_proximal_step_minimises_its_objective(l2, l1, bounds, x, slope):
    step, formula = 0.1 + abs(slope), make(l2, l1, bounds)[1]
    expected = GRID[(formula(GRID) + (GRID - x) ** 2 / (2 * step)).argmin()]
    found = make(l2, l1, bounds)[0].prox(cell(x), step).item()
    assert found == pytest.approx(expected, abs=1e-3)
    assert found == 0 or abs(x) > step * l1 or bounds  # a zero is exact


@seeded
@each_penalty
def test_the_nearest_subgradient_lies_between_the_one_sided_slopes(l2, l1, bounds, x, slope):
    penalty, formula = make(l2, l1, bounds)
    x = penalty.within_bounds(cell(x))
    left, right = ((formula(x + h) - formula(x)) / h for h in (-1e-7, 1e-7))
    expected = np.clip(slope, left, right).item()
    assert penalty.nearest_subgradient(x, slope).item() == pytest.approx(expected, abs=1e-5)


@seeded
@each_penalty
def test_the_curvature_is_the_second_difference_or_infinite(l2, l1, bounds, x, slope):
    penalty, formula = make(l2, l1, bounds)
    x, h = penalty.within_bounds(cell(x)), 1e-4
    second = ((formula(x - h) - 2 * formula(x) + formula(x + h)) / h**2).item()
    expected = np.inf if second > 100 else second
    assert penalty.curvature(x).item() == pytest.approx(expected, abs=1e-5)


@seeded
@each_penalty
def test_the_smoothed_penalty_is_the_augmented_lagrangian(l2, l1, bounds, x, slope):
    smooth = SmoothPenalty(make(l2, l1, bounds)[0], cell(0.7), slope)
    terms = make(0, l1, bounds)[1](GRID) + slope * (x - GRID) + (x - GRID) ** 2 / (2 * 0.7)
    value, gradient = smooth.value_and_gradient(cell(x))
    assert value.item() == pytest.approx(terms.min() + l2 / 2 * x**2, abs=1e-6)
    expected = l2 * x + slope + (x - GRID[terms.argmin()]) / 0.7
    assert gradient.item() == pytest.approx(expected, abs=2e-3)


def test_on_parameters_it_is_the_same_penalty_and_spares_the_intercept():
    bounds = np.array([-1.0, 0.0]), np.array([6.0, np.inf])
    factor = np.array([4.0, 0.5])
    penalty = ElasticNet(np.array([2.0, 1.0]), np.array([0.5, 3.0]), bounds).on_parameters(factor)
    params = penalty.within_bounds(np.array([[2.0, 4.0, -99.0], [-1.0, -1.0, 99.0]]))
    assert (params * [*factor, 1]).tolist() == [[6, 2, -99], [-1, 0, 99]]
    assert penalty.value(params).tolist() == [36 + 2 + 3 + 6, 1 + 0.5]
