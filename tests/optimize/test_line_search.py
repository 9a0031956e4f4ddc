"""The line search, on functions whose values and slopes are formulas."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_losses._optimize.line_search import line_search

# Each gives a value and a slope, and has its minimum where its argument is about 1.
SHAPES = [
    lambda a: ((a - 1) ** 2, 2 * (a - 1)),
    lambda a: (np.hypot(a - 1, 0.01), (a - 1) / np.hypot(a - 1, 0.01)),
    lambda a: (np.exp(5 * (a - 1)) - 5 * a, 5 * np.exp(5 * (a - 1)) - 5),  # it overflows
    lambda a: (50 * max(a - 1, 0) ** 2 - a, 100 * max(a - 1, 0) - 1),
    lambda a: (-a * np.exp(-a), (a - 1) * np.exp(-a)),  # flat far out, but no lower there
    lambda a: ((a - 1) ** 2, 2 * (a - 1)) if a < 2 else (np.nan, np.nan),
]


def search(functions, constant=0.5, **options):
    """The steps, the values and slopes at step 0 and at those steps, and every probe."""
    probes = []

    @np.errstate(over="ignore")
    def probe(steps):
        probes.append(steps.tolist())
        return np.array([function(step) for function, step in zip(functions, steps)])

    start = probe(np.zeros(len(functions))).T
    steps = line_search(lambda steps: probe(steps).tolist(), *start, constant, **options)
    assert probes[-1] == steps.tolist()  # callers keep what the last probe computed
    return steps, start, probe(steps).T, probes[1:-1]


def stretched(shape, length):
    return lambda step: np.array(shape(step / length)) / [1, length]


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    blocks=st.lists(st.tuples(st.sampled_from(SHAPES), st.floats(-4, 4)), min_size=1, max_size=4),
    constant=st.sampled_from([0.1, 0.5, 0.9]),
)
def test_each_block_meets_the_strong_wolfe_conditions(blocks, constant):
    functions = [stretched(shape, 10**power) for shape, power in blocks]
    steps, (values, slopes), (lower, left), probes = search(functions, constant)
    assert (steps > 0).all() and (lower <= values + 1e-4 * steps * slopes).all()
    # A long search settles for the weakest of the usual constants.
    assert (np.abs(left) <= (constant if len(probes) <= 8 else 0.9) * -slopes).all()


@pytest.mark.parametrize(("minimum", "n_probes"), [(1, 1), (0.3, 2), (4, 2)])
def test_a_parabola_is_solved_by_interpolation(minimum, n_probes):
    steps, _, _, probes = search([stretched(SHAPES[0], minimum)], 0.1)
    assert steps == pytest.approx(minimum) and len(probes) == n_probes


@pytest.mark.parametrize("slope", [0, 1, np.nan])
def test_a_block_that_does_not_descend_stays_while_another_moves(slope):
    assert search([lambda step: (slope * step, slope), SHAPES[0]])[0].tolist() == [0, 1]


def test_a_step_is_no_longer_than_allowed():
    assert search([stretched(SHAPES[0], 100)], longest=2.0)[0] == 2


def test_a_slope_that_misleads_costs_nothing():
    _, (value, _), (found, _), _ = search([lambda step: (1 + step, -1)])
    assert found <= value + 1e-13
