"""Problems that differ only in the strength of their penalty, solved with the work shared.

Each ends as a single fit does, in a `Run` that has proved its gap. There are two ways to share:

- Side by side. On a small table nearly all of an iteration's time is NumPy's overhead for each
  call, so the problems become the blocks of one, with a strength for each output.
- One after another, from the strongest penalty down, each starting from the solutions before it
  (Friedman, Hastie and Tibshirani, 2010).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._optimize.result import Status
from .._typing import Array
from .certificate import Certificate, Tolerance
from .elastic_net import ElasticNet
from .problem import Problem
from .run import Make, Run, Stage
from .solvers.base import Solver

# Rows times outputs, of all the problems that are solved side by side. With more, the arithmetic
# outweighs the calls, and every block pays for the iterations of the slowest.
MOST_SCORES = 2**13
MOST_ITERATIONS = 50  # side by side. A problem that needs more is then solved alone
SLOW_ITERATIONS = 20  # of L-BFGS: about what a second-order solver costs from a warm start


class Method(NamedTuple):
    """How a single problem is solved."""

    plan: Callable[[Problem], list[Stage]]
    tol: float
    max_iter: int
    finishes: bool = False

    def solve(self, problem: Problem, start: Array | None = None, near: bool = False) -> Run:
        """From `start` or, if there is none or that fails, from zero as a single fit does.

        Under a loss that goes flat, L-BFGS mostly serves to find the rows that matter. A start that
        is `near` the optimum shows them already, so the solver after it can begin at once.
        """
        first, stages = np.zeros(problem.shape) if start is None else start, self.plan(problem)
        if near and problem.calculus.goes_flat and stages[0].name == "lbfgs":
            stages = stages[1:] or stages
        run = Run(problem, stages, first, self.tol, self.max_iter, self.finishes)
        run.finish()
        return run if start is None or run.status is Status.CONVERGED else self.solve(problem)


def solve_path(problems: Sequence[Problem], method: Method, warm: bool) -> Iterator[Run]:
    """A finished run for each problem. They share a design and the rows' weights.

    If `warm`, they differ only in their penalties, which weaken. Otherwise each starts from zero.
    """
    (n_rows, _), k = problems[0].data.shape, problems[0].n_outputs
    together = max(MOST_SCORES // (n_rows * k), 1)
    recent: list[Run] = []
    for first in range(0, len(problems), together):
        group = problems[first : first + together]
        for problem, run in zip(group, _side_by_side(group, method)):
            if run is None and warm and recent:
                # L-BFGS slows as the penalty weakens, while the solutions draw closer together.
                slow = recent[-1].name != "lbfgs" or len(recent[-1].curve) > SLOW_ITERATIONS
                run = method.solve(problem, _start(problem, recent), near=slow)
            run = run or method.solve(problem)
            recent = [*recent[-1:], run]
            yield run


def _start(problem: Problem, recent: list[Run]) -> Array:
    """The last solution or, for each block where that is better, the last two carried on along
    the logarithm of the strength."""
    last = recent[-1].best
    levels = [np.log(_level(each)) for each in (*(run.problem for run in recent), problem)]
    if len(recent) == 1 or levels[0] == levels[1]:
        return last
    ahead = last + (last - recent[0].best) * ((levels[2] - levels[1]) / (levels[1] - levels[0]))
    # Under L1, a weight that reaches zero stays there.
    ahead *= (ahead * last > 0) | (problem.penalty.steepness == 0)
    ahead = problem.penalty.within_bounds(ahead)

    def penalty(of: Problem, params: Array) -> Array:
        return of.by_block(of.penalty.value(params))

    at_last = recent[-1].objective - penalty(recent[-1].problem, last) + penalty(problem, last)
    return np.where((problem.value(ahead) < at_last)[:, None], ahead, last)


def _level(problem: Problem) -> float:
    """A number in proportion to alpha."""
    penalty = problem.raw_penalty
    return penalty.l2.sum() + penalty.steepness.sum()


def _side_by_side(problems: Sequence[Problem], method: Method) -> Sequence[Run | None]:
    """A run for each problem, or None for one that is left to be solved alone."""
    weakest, unsolved = problems[-1], [None] * len(problems)
    (n_rows, n_columns), k = weakest.data.shape, weakest.n_outputs
    separable = weakest.penalty.quadratic and not weakest.calculus.coupled
    if len(problems) == 1 or not separable or n_columns > min(n_rows, 100):
        return unsolved
    stage = method.plan(weakest)[0]
    if stage.name not in ("newton", "interior-point"):
        return unsolved
    samples = [each.samples for each in problems]
    targets = np.concatenate([own.targets.T for own in samples]).T
    offsets = [own.offset.T for own in samples if own.offset is not None]
    offset = np.concatenate(offsets).T if offsets else None
    stacked = replace(
        weakest,
        data=replace(weakest.samples, targets=np.asfortranarray(targets), offset=offset),
        n_outputs=k * len(problems),
        raw_penalty=ElasticNet(np.repeat([each.raw_penalty.l2 for each in problems], k, axis=0)),
    )
    max_iter = min(method.max_iter, MOST_ITERATIONS)
    stage = stage._replace(make=partial(_EachAsIfAlone, stage.make, k, method.tol))
    run = Run(stacked, [stage], np.zeros(stacked.shape), method.tol, max_iter, method.finishes)
    run.finish()
    return [_share(run, each, slice(i * k, (i + 1) * k)) for i, each in enumerate(problems)]


class _EachAsIfAlone(Solver):
    """Offers each problem's solution as it was when that problem alone would have stopped.

    Iterating on, for as long as the slowest problem needs, would move a row across the boundary now
    and then. A search would then score another model than the one that it recommends.
    """

    def __init__(
        self, make: Make, n_outputs: int, tol: float, stacked: Problem, start: Array
    ) -> None:
        self.inner, self.n_outputs = make(stacked, start), n_outputs
        self.shards, self.tolerance = self.inner.shards, Tolerance(stacked, tol)
        self.iterates: list[Array] = []
        self.stops = np.full(len(start), MOST_ITERATIONS)  # each block's place among them

    def step(self, goal: Array) -> bool:
        progressing = self.inner.step(goal)
        self.values = self.inner.values
        due = self.inner.expected_gap <= self.tolerance.allowed(self.values)
        due = due.reshape(-1, self.n_outputs).all(axis=1).repeat(self.n_outputs)
        self.stops = np.where(due, np.minimum(self.stops, len(self.iterates)), self.stops)
        self.iterates.append(self.inner.params())
        self.expected_gap = np.where(self.stops < len(self.iterates), 0, np.inf)
        return progressing

    def params(self) -> Array:
        places = np.minimum(self.stops, len(self.iterates) - 1)
        return np.array(self.iterates)[places, np.arange(len(places))]

    def refined(self, aim: Array, most_steps: int) -> Array | None:
        found = self.inner.refined(aim, most_steps)
        return self.inner.params() if found is None else found

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        certificate = self.inner.certify(params, tolerance)
        self.stops = self.stops + ~tolerance.met(certificate)  # alone, it would have gone on
        return certificate


def _share(run: Run, problem: Problem, blocks: slice) -> Run | None:
    """The run as that of the problem which these blocks stand for, if it has proved them."""
    if not run.proved[blocks].all():
        return None
    own = copy(run)
    own.problem, own.status, own.duals = problem, Status.CONVERGED, run.duals[:, blocks]
    own.best, own.objective, own.bound = run.best[blocks], run.objective[blocks], run.bound[blocks]
    own.allowed, own.proved = run.allowed[blocks], run.proved[blocks]
    own.tilts = run.tilts if isinstance(run.tilts, float) else run.tilts[blocks]
    own.curve = [values[blocks] for values in run.curve]
    return own
