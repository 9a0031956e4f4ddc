"""Newton's method, and under L1 or bounds the proximal Newton method (Lee, Sun and Saunders, 2014):
each step goes to the minimum of a quadratic model of the loss plus the penalty as it is."""

from __future__ import annotations

import numpy as np

from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...elastic_net import needs_elastic_net
from ...newton_system import NewtonSystem, affordable, places_of
from ...objective import SHORT_STEP, Objective
from ...problem import Problem
from ...shard import HessianRequest, LinearShard
from ...work import Work
from ..base import DescentSolver
from .active_set import minimise_quadratic

# Wolfe's curvature constant. A probe costs far less than a Hessian, so it pays to search closely;
# but under L1 or bounds only the whole step gives exact zeros, and any gain will do.
EXACT_SEARCH, ANY_GAIN = 0.1, 0.9
SAMPLE_FACTOR = 3  # with no memory of earlier steps to make up for it, a sample must be larger
# A sample costs more steps, and a pass to choose it. So a Hessian takes every row while that costs
# fewer iterations of L-BFGS than this. For a quadratic loss, one such step is all that it takes.
WHOLE, WHOLE_IF_QUADRATIC = 1.5, 10.0


class ProximalSolver(DescentSolver):
    """What Newton's method and coordinate descent share: all but how they minimise the model."""

    def _move_to(self, target: Array) -> Array:
        """Search the line to the model's minimum, and return the steps."""
        objective, problem = self.objective, self.problem
        direction, rest = target - objective.x, None
        if not problem.penalty.quadratic:
            l1 = problem.elastic_net.steepness
            rest = problem.by_block((np.abs(target) - np.abs(objective.x)) @ l1)
        steps = objective.search(direction, EXACT_SEARCH if rest is None else ANY_GAIN, rest)
        objective.adapt_damping(steps)
        self.values = objective.values
        return steps

    def params(self) -> Array:
        return self.problem.penalty.within_bounds(self.objective.x)

    def _free(self) -> Array | None:
        """The weights that are at no kink and no bound, or None if there are no such places."""
        penalty = self.problem.penalty
        return None if penalty.quadratic else penalty.is_free(self.objective.x)


class Newton(ProximalSolver):
    @staticmethod
    def refusal(problem: Problem) -> str | None:
        if affordable(problem.n_blocks, problem.block_size):
            return needs_elastic_net(problem.raw_penalty)
        return "its Hessian would be too large for so many weights"

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        problem, n_rows = self.problem, self.problem.data.shape[0]
        self.work, self.sample_size = Work.of(problem, n_rows), None
        size = 1 if problem.calculus.quadratic else problem.n_blocks, problem.block_size
        worth = WHOLE_IF_QUADRATIC if problem.calculus.quadratic else WHOLE
        dear = self.work.hessians(*size, None) > worth * self.work.iteration
        if dear and self.work.sample_size(*size, SAMPLE_FACTOR):
            self.work = Work.of(problem, self.shards.sum(LinearShard.distinct_rows))
            self.sample_size = self.work.sample_size(*size, SAMPLE_FACTOR)

    def _within_rows(self, size: int) -> int | None:
        return size if 2 * size < self.work.n_rows else None

    def _request(self, damping: Array | float) -> HessianRequest:
        return HessianRequest(self.problem.calculus.coupled, None, self.sample_size, damping)

    def step(self, goal: Array) -> bool:
        objective, problem = self.objective, self.problem
        hessians = objective.hessians(self._request(objective.damping))
        stiffness, self.damped = problem.stiffness, np.count_nonzero(objective.damping) > 0
        if problem.penalty.quadratic:
            self.system = NewtonSystem.of(hessians, stiffness)
            steps = objective.search(
                -problem.centred(self.system.solve(objective.gradient)), EXACT_SEARCH
            )
            objective.adapt_damping(steps)
            self.values, violation = objective.values, objective.gradient
            self.decrement = problem.dot(violation, self.system.solve(violation)) / 2
        else:
            steps = self._move_to(self._model_minimum(hessians))
            self.system = NewtonSystem.of(hessians, stiffness, free=self._free())
            # Weights that are held but want to move count as if each moved alone.
            violation = objective.kkt_violation()
            diagonal = np.diagonal(hessians, axis1=1, axis2=2).reshape(problem.shape) + stiffness
            step = self.system.solve(violation, violation / (diagonal + 1e-100))
            self.decrement = problem.dot(violation, step) / 2
        n_rows = self.work.n_rows
        # Corrected slopes give a gap of about the decrement, and a sample's rows bear all of it.
        self.expected_gap = self.decrement * (n_rows / (self.sample_size or n_rows))
        progressing = self._progressing(self.decrement)
        # After a short step, the Hessian's sample has missed rows that matter.
        if self.sample_size and (steps.max() < SHORT_STEP or not progressing):
            self.sample_size = self._within_rows(2 * self.sample_size)
            return True
        return progressing

    def _model_minimum(self, hessians: Array) -> Array:
        objective, (k, width) = self.objective, self.problem.shape
        x, gradient, target = objective.x.ravel(), objective.gradient.ravel(), np.empty(k * width)
        penalty = self.problem.elastic_net.select(np.arange(len(hessians[0])) % width)
        for hessian, place in zip(hessians, places_of(len(hessians), (k, width), None)):
            target[place] = minimise_quadratic(hessian, gradient[place], x[place], penalty)
        return target.reshape(k, width)

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        system = self.system
        if self.damped:  # damping would move the slopes of rows that have no room to move
            system = self.objective.newton_system(self._request(0.0), self._free())
        return self.objective.certify(params, tolerance, system)
