"""When L-BFGS takes a new preconditioner."""

import numpy as np

from sklearn_losses._linear.solvers.first_order.renewal import Renewal
from sklearn_losses._linear.work import Work

from ..problems import as_solvers_see, data_for


def renewal_for(n, d):
    problem = as_solvers_see("logistic", *data_for("logistic", n=n, d=d))[2]
    renewal = Renewal(problem, Work.of(problem, n))
    assert renewal.is_due
    renewal.count_renewal()
    return renewal


def iterations_until_due(renewal, step):
    count = 0
    while not renewal.is_due:
        renewal.count_iteration(np.array([step]))
        count += 1
    return count


def test_a_hessian_replaces_the_diagonal_once_the_iterations_have_cost_as_much():
    renewal = renewal_for(1000, 800)
    cost = renewal.better[0].cost(renewal.work)
    while renewal.form.diagonal:
        renewal.count_renewal()
        renewal.count_iteration(np.ones(1))
    assert cost / 2 < renewal.n_iterations <= cost
    assert renewal.is_due


def test_a_hessian_that_foresees_its_steps_serves_for_longer():
    good, poor = (iterations_until_due(renewal_for(1000, 120), step) for step in (1.0, 0.3))
    assert good > poor


def test_a_stall_gets_the_whole_hessian_once():
    renewal = renewal_for(1000, 800)
    assert renewal.take_best_form()
    assert renewal.is_due
    assert (renewal.form.side, renewal.form.sample_size) == (801, None)
    assert not renewal.take_best_form()
