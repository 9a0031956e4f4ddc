"""The loop around the solvers, with solvers that follow a script. Only a gap ends it well."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pytest

from sklearn_losses._linear.certificate import Certificate
from sklearn_losses._linear.run import FIRST_REVIEW, FREE_WORK, Run, Stage, run_all
from sklearn_losses._linear.solvers.base import Solver
from sklearn_losses._optimize.result import Status

from .problems import as_solvers_see, data_for

TOL = 1e-3


class Line(NamedTuple):
    """One iteration. A number stands for each block."""

    objective: object = 1.0
    gap: object = 0.5
    guess: object = np.inf
    progressing: bool = True


class Scripted(Solver):
    """It repeats its last line. Its parameters hold its objective, to show where they came from."""

    shards = None

    def __init__(self, lines, problem, start):
        self.lines, self.shape, self.start, self.proofs = list(lines), problem.shape, start, 0

    def step(self, goal):
        line = self.lines.pop(0) if self.lines[1:] else self.lines[0]
        self.values, self.gap, self.expected_gap = (np.zeros(self.shape[0]) + a for a in line[:3])
        return line.progressing

    def params(self):
        return np.zeros(self.shape) + self.values[:, None]

    def certify(self, params, tolerance):
        self.proofs += 1
        return Certificate(self.values, self.values, self.gap)


@cache
def problem_of(outputs):
    X, y = data_for("squared_error")
    return as_solvers_see("squared_error", X, np.column_stack([y] * outputs))[2]


def prepare(*scripts, outputs=1, tol=TOL, max_iter=1000, patience=np.inf):
    """A run with a stage for each script, and the list of the solvers that it has begun."""
    solvers, problem = [], problem_of(outputs)

    def stage(index, lines):
        def make(problem, start):
            solvers.append(Scripted(lines, problem, start))
            return solvers[-1]

        return Stage(f"stage {index}", make, patience)

    plan = [stage(*numbered) for numbered in enumerate(scripts)]
    return Run(problem, plan, np.zeros(problem.shape), tol, max_iter), solvers


def finished(*scripts, **options):
    run, solvers = prepare(*scripts, **options)
    with np.errstate(all="ignore"):  # as in a fit
        run.finish()
    return run, solvers


def test_a_gap_within_tol_converges_and_is_computed_only_when_it_is_expected():
    run, (solver,) = finished([Line(3), Line(2), Line(1, gap=TOL / 2, guess=0)], [Line()])
    assert (run.status, run.name, solver.proofs) == (Status.CONVERGED, "stage 0", 1)
    assert np.ravel(run.curve).tolist() == [3, 2, 1] and run.gap == pytest.approx(TOL / 2)


@pytest.mark.parametrize("gap", [1.01 * TOL, np.inf])
@pytest.mark.parametrize("guess", [0, np.inf])
@pytest.mark.parametrize(
    ("progressing", "max_iter", "status"),
    [(False, 1000, Status.STALLED), (True, 1000, Status.STALLED), (True, 7, Status.EXHAUSTED)],
    ids=["says that it stalls", "stalls unawares", "spends its budget"],
)
def test_nothing_but_the_gap_is_convergence(gap, guess, progressing, max_iter, status):
    run, _ = finished([Line(1, gap, guess, progressing)], max_iter=max_iter)
    assert run.status is status and run.gap == pytest.approx(gap)
    assert len(run.curve) <= max_iter


@pytest.mark.parametrize(("progressing", "max_iter"), [(False, 1000), (True, 1), (True, 1000)])
def test_a_solver_that_never_expects_its_proof_still_gets_it(progressing, max_iter):
    run, _ = finished([Line(gap=0, progressing=progressing)], max_iter=max_iter)
    assert run.status is Status.CONVERGED and len(run.curve) < 100


def test_slow_progress_is_not_a_stall():
    run, _ = finished([Line(2 - i / 400, 2 - i / 400) for i in range(400)] + [Line(1, 0, 0)])
    assert (run.status, len(run.curve)) == (Status.CONVERGED, 401)


@pytest.mark.parametrize(
    ("last", "patience"), [(Line(2, 1.5, progressing=False), np.inf), (Line(2, 1.5), 2)]
)
def test_a_stall_or_spent_patience_hands_the_solution_over(last, patience):
    second = [Line(1.5), Line(1.4), Line(1.3), Line(1, 0, 0)]  # the last stage has no deadline
    run, solvers = finished([Line(3), last], second, patience=patience)
    assert (run.status, run.name, len(run.curve)) == (Status.CONVERGED, "stage 1", 6)
    assert (solvers[1].start == 2).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_solver_that_diverges_hands_over_the_last_good_solution(value):
    diverging = [Line(2, guess=0), Line(value, 0, 0)]
    assert finished(diverging)[0].status is Status.STALLED
    run, solvers = finished(diverging, [Line(1.5, 0, 0)])
    assert run.status is Status.CONVERGED and (solvers[1].start == 2).all()


def test_the_lowest_objective_and_the_highest_bound_may_come_from_different_solvers():
    run, _ = finished([Line(1, 0.5, progressing=False)], [Line(3, 2.1, progressing=False)])
    assert run.status is Status.STALLED and run.gap == pytest.approx(0.1)
    assert (run.params() == 1).all() and run.curve[-1] == 1


def test_a_large_block_does_not_hide_a_small_ones_gap():
    run, _ = finished([Line([1e9, 1], [0, 0.1], 0, progressing=False)], outputs=2)
    assert run.status is Status.STALLED and run.proved.tolist() == [True, False]


def test_a_proved_block_keeps_the_parameters_that_were_proved():
    run, _ = finished([Line([1, 5], [0, 3], 0), Line([7, 2], [9, 0], 0)], outputs=2)
    assert run.status is Status.CONVERGED and run.params()[:, 0].tolist() == [1, 2]


def test_tol_0_spends_every_iteration_on_the_first_solver():
    run, solvers = finished([Line(1, 0, 0, progressing=False)], [Line()], tol=0, max_iter=9)
    assert (run.status, len(run.curve), len(solvers)) == (Status.EXHAUSTED, 9, 1)


def test_a_run_that_a_monitor_stops_has_its_gap():
    runs = [prepare([Line(2, 0.25)])[0], prepare([Line(1, 0, 0)])[0]]
    run_all(runs, iter([False, False, True]).__next__)
    assert [run.status for run in runs] == [Status.STOPPED, Status.CONVERGED]
    assert len(runs[0].curve) == 3 and runs[0].gap == 0.25


def test_a_bound_above_a_later_objective_is_no_proof():
    run, _ = finished([Line(2, 0.5, 0), Line(1, 0.9, 0)])
    assert run.status is not Status.CONVERGED


def test_a_stage_that_is_overtaken_hands_over_before_its_patience_ends():
    run, solvers = prepare([Line(7)], [Line(gap=0, guess=0)])
    run.plan[0] = run.plan[0]._replace(overtaken=lambda iterations, params: iterations == 3)
    seen = []
    run_all([run], lambda: seen.append(run.params()[0, 0]))
    assert (run.name, seen) == ("stage 1", [7, 7, 7, 1])
    assert (solvers[1].start == 7).all() and not solvers[0].proofs


def test_the_step_after_a_failed_proof_aims_lower():
    """A solver may leave alone a block that is past its goal, and would otherwise stall."""
    run, _ = prepare([Line(guess=1e-9)])
    run.step()
    assert run.status is None and run.goal < 1e-9


def creeping(gaps, inner_work, outputs=1):
    """A run whose solver gains a little for ever, at this much work for each iteration."""

    class Dear(Scripted):
        @property
        def inner_work(self):
            return inner_work * (len(gaps) - len(self.lines))

    lines = [Line(1 - i / 1e4, gap) for i, gap in enumerate(gaps)]
    problem = problem_of(outputs)
    run = Run(problem, [Stage("dear", partial(Dear, lines))], np.zeros(problem.shape), TOL, 1000)
    run.finish()
    return run


def test_a_solver_that_creeps_is_stopped_by_its_work_and_not_by_its_iterations():
    gaps = 0.5 - np.arange(1000) / 5e3
    assert creeping(gaps, 0).status is Status.EXHAUSTED
    dear = creeping(gaps, FREE_WORK / 20)
    assert dear.status is Status.STALLED and len(dear.curve) <= 21


def test_a_dear_solver_that_converges_linearly_goes_on_to_its_proof():
    assert creeping(0.5 * 0.9 ** np.arange(1000), FREE_WORK / 20).status is Status.CONVERGED


def test_a_fall_of_a_gap_far_above_the_objective_is_no_gain():
    assert len(creeping(1e30 * 0.9 ** np.arange(1000), FREE_WORK / 20).curve) <= 21


def test_one_block_that_creeps_is_enough_since_the_fit_will_warn_anyway():
    gaps = np.column_stack([np.full(1000, 0.5), 0.5 * 0.9 ** np.arange(1000)])
    assert len(creeping(gaps, FREE_WORK / 20, outputs=2).curve) <= 21


def tilted(*certificates):
    """A run with a stage for each gap and tilt."""

    class Tilted(Scripted):
        def certify(self, params, tolerance):
            tilts = np.full(self.shape, self.lines[0].guess / self.shape[1])
            return Certificate(self.values, self.values, self.gap, tilts)

    problem = problem_of(1)
    plan = [Stage("tilted", partial(Tilted, [Line(1, *each)])) for each in certificates]
    run = Run(problem, plan, np.zeros(problem.shape), TOL, 1000)
    run.finish()
    return run


def test_a_fit_that_only_rounding_keeps_from_its_proof_ends_at_the_first_review():
    run = tilted((0, 0.1))
    assert (run.status, len(run.curve)) == (Status.STALLED, FIRST_REVIEW)


def test_a_higher_bound_with_more_rounding_does_not_hide_a_proof():
    assert tilted((0, 0.1), (TOL / 4, TOL / 4)).status is Status.CONVERGED
