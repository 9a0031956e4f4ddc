"""The loop that every exact solver runs in, and the one rule on which they all stop:

    a block has converged once its duality gap is within what `tol` allows, and not before.

A solver's own guesses decide only when the gap is worth computing. A solver that stalls, or runs
out of patience, hands over to the next in the plan. With none left, the run ends unconverged.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._arrays import all_true
from .._data.samples import LocalShard
from .._optimize.result import Status
from .._typing import Array
from .certificate import Tolerance
from .duals import ROUNDING
from .finishing import finished
from .problem import EPSILON, Problem
from .solvers.base import Solver
from .work import CALLS, SCORED, Work

# After a gap that was too large, the next is computed once the solver's guess has fallen in
# proportion, but by a factor within these limits.
LEAST_FALL, MOST_FALL = 0.7, 0.01
# Whatever a solver guesses, it is reviewed after this many iterations, and each time that they have
# grown by this factor.
FIRST_REVIEW, REVIEW_GROWTH = 40, 1.5
# It has stalled if this many reviews find neither its gap nor its objective lower. An augmented
# Lagrangian that has begun again with more smoothing can take six to get back to where it was.
IDLE_REVIEWS = 7
# A gap may say nothing until the solver is all but done. So a solver may spend this many passes
# over X, or this much work (a few seconds' worth: see `work.py`) if that is more, on any gain at
# all. From there, each doubling of its work must cut the gap by this factor. A method that gains
# less is not converging linearly, and would need hundreds of times as long for three more digits.
FREE_ITERATIONS, FREE_WORK, FALL_PER_DOUBLING = 1000, 6e10, 0.5

Make = Callable[[Problem, Array], Solver]  # from the problem and the parameters to start from


class Stage(NamedTuple):
    name: str
    make: Make
    patience: float = math.inf  # the iterations that it gets
    # From its iterations so far and its parameters, whether the next stage had better begin now.
    overtaken: Callable[[int, Callable[[], Array]], bool] | None = None


class Run:
    """The solving of one problem, an iteration at a time. Arrays have an entry for each block.

    Attributes
    ----------
    status : None until it has ended.
    curve : the objective after each iteration.
    best, objective, allowed : the best parameters that were judged, their objective, and the gap
        that `tol` allows there.
    bound, duals : the highest bound below the optimum and, in memory, the slopes that proved it.
        Under a loss that is not convex, it is only a guess at a local minimum.
    """

    def __init__(
        self,
        problem: Problem,
        plan: Sequence[Stage],
        start: Array,
        tol: float,
        max_iter: int,
        finishes: bool = False,
    ) -> None:
        """If it `finishes`, a proved solution is refined as `finishing.py` says."""
        self.finishes = finishes and problem.calculus.convex
        self.problem, self.plan, self.max_iter = problem, list(plan), max_iter
        self.tolerance, self.name = Tolerance(problem, tol), plan[0].name
        self.solver: Solver | None = None
        self.status: Status | None = None
        self.curve: list[Array] = []
        self.best, self.duals = problem.penalty.within_bounds(start), np.zeros(1)
        self.objective = np.full(problem.n_blocks, np.inf)
        self.bound, self.allowed = -self.objective, np.zeros(problem.n_blocks)
        self.tilts: Array | float = 0.0  # of the bound: see `Certificate`
        self.proved = np.zeros(problem.n_blocks, bool)
        self.goal: Array = self.allowed  # the solver's guess at which the gap is next computed

    @property
    def gap(self) -> Array:
        return self._gap_of(self.best, self.objective)

    def _gap_of(self, params: Array, objective: Array) -> Array:
        """A bound above the objective is wrong by that much, which then counts as the gap."""
        gap = np.maximum(np.abs(objective - self.bound), EPSILON * np.abs(objective))
        return gap + self._rounding(self.tilts, params)

    def _rounding(self, tilts: Array | float, params: Array) -> Array | float:
        """How much lower a bound with these tilts may be at these parameters."""
        return 0.0 if isinstance(tilts, float) else self.problem.dot(tilts, np.abs(params))

    def params(self) -> Array:
        return self.best if self.solver is None else self.solver.params()

    def finish(self) -> None:
        while self.status is None:
            self.step()

    def step(self) -> None:
        solver = self._begin_stage() if self.solver is None or self._overtaken() else self.solver
        progressing = solver.step(self.goal)
        self.curve.append(solver.values)
        self._set_goal(solver)
        if not math.isfinite(sum(solver.values.tolist())):
            self._leave_stage()
        elif len(self.curve) >= self.max_iter:
            self.end(Status.EXHAUSTED)
        elif not self.tolerance.tol:  # the first solver then runs for all the iterations
            return
        elif not progressing or (self.plan and self._taken >= self.stage.patience):
            self._judge(solver, stalled=not progressing)
            self._leave_stage()
        elif self._taken > 1 and self._spent(solver) >= self.next_audit:
            self._audit(solver)
        elif len(self.curve) >= self.next_review:
            self._review(solver)
        elif all_true(solver.expected_gap <= self.goal):
            self._judge(solver)

    def _begin_stage(self) -> Solver:
        stage, done = self.plan.pop(0), len(self.curve)
        self.stage, self.name, self.begun = stage, stage.name, done
        self.next_review: float = done + FIRST_REVIEW
        self.reviews: list[tuple[Array, Array]] = []
        self.next_audit = max(FREE_ITERATIONS * self.iteration_work, FREE_WORK) / 2
        self.audited: Array | float = np.inf  # the gap at the last audit
        self.threshold = np.full(self.problem.n_blocks, np.inf)  # lowers `goal` after a failure
        self.goal = np.where(self.proved, np.inf, 0.0)
        self.solver = stage.make(self.problem, self.params())
        return self.solver

    @property
    def _taken(self) -> int:
        """The iterations of the present stage."""
        return len(self.curve) - self.begun

    @cached_property
    def iteration_work(self) -> float:
        """On a hard problem, a line search takes about ten probes of the penalty at each weight."""
        work = Work.of(self.problem, self.problem.data.shape[0])
        return work.iteration + 10 * (CALLS / 2 + SCORED * work.n_outputs * work.width)

    def _spent(self, solver: Solver) -> float:
        return self._taken * self.iteration_work + solver.inner_work

    def _overtaken(self) -> bool:
        """The next stage then goes on from the present parameters, which need not be judged."""
        overtaken = self.stage.overtaken if self.plan and self.tolerance.tol else None
        return bool(overtaken and overtaken(self._taken, self.params))

    def _judge(self, solver: Solver, stalled: bool = False) -> None:
        """Compute the gap, keep what is best, and end the run if every block is proved."""
        params, convex = self.problem.centred(solver.params()), self.problem.calculus.convex
        if convex:
            objective, counted, gaps, tilts = solver.certify(params, self.tolerance)
        else:
            objective, counted, tilts = solver.values, solver.values, 0.0
            gaps = np.zeros(len(objective)) if stalled else solver.expected_gap
        allowed = self.tolerance.allowed(counted)
        # A solution that proves itself is taken, even if an earlier one was lower by rounding.
        lower = ~self.proved & ((objective <= self.objective) | (gaps <= allowed))
        self.best = params if all_true(lower) else np.where(lower[:, None], params, self.best)
        new = objective - gaps - self._rounding(tilts, self.best)
        old = self.bound - self._rounding(self.tilts, self.best)
        higher = ~self.proved & ((new > old) | (not convex))
        self.objective = np.where(lower, objective, self.objective)
        self.allowed = np.where(lower, allowed, self.allowed)
        self.bound = np.where(higher, objective - gaps, self.bound)
        if np.ndim(tilts):
            self.tilts = np.where(higher[:, None], tilts, self.tilts)
        if convex and isinstance(solver.shards, LocalShard):
            duals = solver.shards.local.state.duals
            self.duals = duals if all_true(higher) else np.where(higher, duals, self.duals)

        self.proved = self.gap <= self.allowed
        if self.tolerance.tol and all_true(self.proved):
            if self.finishes:
                self._refine(solver)
            self._close(Status.CONVERGED)
            return
        # Not proved. Take the gap to fall as the solver's guess does, and try again when it should
        # be about small enough. This decides only when to look, never what counts as converged.
        fall = np.minimum(np.maximum(1.4 * allowed / (gaps + 1e-300), MOST_FALL), LEAST_FALL)
        due = solver.expected_gap <= self.goal
        self.threshold = np.where(due, solver.expected_gap * fall, self.threshold)
        self._set_goal(solver)

    def _refine(self, solver: Solver) -> None:
        """The bound stands, so a lower objective needs no new proof."""
        if (params := finished(self.problem, solver, self.tolerance)) is None:
            return
        objective = solver.value_at(self.problem, params := self.problem.centred(params))
        lower = objective <= self.objective + ROUNDING * np.abs(self.objective)
        lower &= self._gap_of(params, objective) <= self.allowed
        self.best = np.where(lower[:, None], params, self.best)
        self.objective = np.where(lower, objective, self.objective)

    def _set_goal(self, solver: Solver) -> None:
        self.goal = np.minimum(self.tolerance.allowed(solver.values), self.threshold)
        self.goal[self.proved] = np.inf

    def _review(self, solver: Solver) -> None:
        self._judge(solver)
        self.next_review = max(REVIEW_GROWTH * len(self.curve), len(self.curve) + FIRST_REVIEW / 2)
        self.reviews.append((self.objective, self.gap))
        if self._only_rounding_is_left():
            self._leave_stage()
        elif len(self.reviews) > IDLE_REVIEWS:
            objective, gap = self.reviews[-1 - IDLE_REVIEWS]
            gained = (self.objective < objective - self.allowed / 10) | (self.gap < 0.99 * gap)
            if not (gained & ~self.proved).any():
                self._leave_stage()

    def _only_rounding_is_left(self) -> bool:
        """Whether the objective has met its bound, so that iterations have nothing to gain, and
        the bound's rounding is far more than `tol` allows."""
        met = np.abs(self.objective - self.bound) <= self.allowed
        return all_true(self.proved | (met & (self.gap > 10 * self.allowed)))

    def _audit(self, solver: Solver) -> None:
        self._judge(solver)
        gained = self.gap <= FALL_PER_DOUBLING * self.audited
        # A gap beyond the objective's own size says nothing, however fast it falls.
        self.audited = np.minimum(self.gap, np.abs(self.objective))
        self.next_audit = 2 * self._spent(solver)
        if not all_true(gained | self.proved):
            self._leave_stage()

    def _leave_stage(self) -> None:
        if self.status is None:
            self.solver = None
            if not self.plan:
                self._close(Status.STALLED)

    def end(self, status: Status) -> None:
        """End here, with a gap for the solution as it stands, unless that proves it converged."""
        if self.status is None and self.solver is not None:
            self._judge(self.solver)
        if self.status is None:
            self._close(status)

    def _close(self, status: Status) -> None:
        self.status, self.solver = status, None
        self.curve[-1] = self.objective


def run_all(runs: list[Run], monitor: Callable[[], bool] | None) -> None:
    """Run them to their ends: side by side if a monitor is to see each iteration of all."""
    if monitor is None:
        for run in runs:
            run.finish()
        return
    while going := [run for run in runs if run.status is None]:
        for run in going:
            run.step()
        if monitor():
            for run in runs:
                run.end(Status.STOPPED)
