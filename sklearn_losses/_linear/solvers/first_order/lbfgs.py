"""Preconditioned L-BFGS (Nocedal and Wright, chapter 7). It takes any problem, on Dask too."""

from __future__ import annotations

import numpy as np

from ...._optimize.quasi_newton import History
from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...conjugate_gradients import IterativeSystem
from ...newton_system import NewtonSystem, affordable
from ...objective import Objective
from ...shard import LinearShard
from ...work import FEW_ROWS, Work
from ..base import DescentSolver
from .preconditioner import Preconditioner, hessian_request
from .renewal import Renewal

WOLFE_CURVATURE = 0.2  # c2 of the Wolfe conditions. A probe takes no pass over X, so search closely
FEWEST_CONJUGATE_STEPS = 50


class LBFGS(DescentSolver):
    def __init__(self, objective: Objective) -> None:
        problem, n_rows = objective.problem, objective.problem.data.shape[0]
        if n_rows > FEW_ROWS:  # copies of a row must not change a choice
            n_rows = objective.shards.sum(LinearShard.distinct_rows)
        self.work = Work.of(problem, n_rows)
        self.renewal, self.history = Renewal(problem, self.work), History()
        super().__init__(objective)

    def restart(self) -> None:
        super().restart()
        self.history.pairs.clear()
        self.renewal.demand()
        self.direction: Array | None = None

    def _renew_preconditioner(self) -> None:
        self.preconditioner = Preconditioner(self.objective, self.renewal.form)
        self.renewal.count_renewal()
        # Damping would move the slopes of rows that have no room to move, and so spoil a proof.
        self.spare_system = None if self.preconditioner.damped else self.preconditioner.system
        self.direction = None
        if self.problem.calculus.knows_hessian and not self.renewal.form.diagonal:
            self.history.pairs.clear()  # a Hessian knows more than they do

    def step(self, goal: Array) -> bool:
        objective = self.objective
        if self.renewal.is_due:
            self._renew_preconditioner()
        direction = self._direction() if self.direction is None else self.direction
        gradient, before = objective.gradient, objective.values
        steps = objective.search(direction, WOLFE_CURVATURE)
        objective.adapt_damping(steps)
        self.renewal.count_iteration(steps)
        self.history.remember(
            *map(self._by_block, (steps[:, None] * direction, objective.gradient - gradient))
        )
        if not steps.any():
            self.history.pairs.clear()

        self.values, self.direction = objective.values, self._direction()
        self.decrement = np.abs(self.problem.dot(objective.gradient, self.direction)) / 2
        if self.preconditioner.form.diagonal:  # a diagonal foresees little of what is left
            self.decrement = np.maximum(self.decrement, 10 * (before - self.values))
        plain = objective.plain_gap() + self.decrement
        self.expected_gap = np.minimum(self._inflation * self.decrement, plain)
        return self._progressing(self.decrement) or self.renewal.take_best_form()

    @property
    def _predicts_slopes(self) -> bool:
        """Whether the preconditioner gives a Newton step, and not one that ignores the coupling."""
        return self.preconditioner.form.n_matrices == self.problem.n_blocks

    @property
    def _inflation(self) -> float:
        """About the duality gap over the decrement. A sample's rows take the whole correction of
        the slopes; and with no correction, the penalty, of order 1 / rows, takes it."""
        form, n_rows = self.preconditioner.form, self.work.n_rows
        corrects = self._predicts_slopes and not form.diagonal
        return n_rows / (form.sample_size or n_rows) if corrects else n_rows

    def _by_block(self, params: Array) -> Array:
        return params.reshape(self.problem.n_blocks, -1)

    def _direction(self) -> Array:
        def solve(rhs: Array) -> Array:
            step = self.preconditioner.solve(self.problem.centred(rhs.reshape(self.problem.shape)))
            return self._by_block(self.problem.centred(step))

        gradient = self._by_block(self.objective.gradient)
        rescale = self.preconditioner.form.diagonal
        return self.history.direction(gradient, solve, rescale).reshape(self.problem.shape)

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        plain = self.objective.plain_gap() <= tolerance.allowed(self.values) / 2
        if plain.all():
            return self.objective.certify(params, tolerance, None)
        # The preconditioner's system serves for one attempt, and later ones form their own.
        system, self.spare_system = self._system_for_proof(self.spare_system), None
        return self.objective.certify(params, tolerance, system)

    def _system_for_proof(
        self, spare: NewtonSystem | None
    ) -> NewtonSystem | IterativeSystem | None:
        """An undamped system, whose step predicts the slopes at the optimum."""
        objective, problem = self.objective, self.problem
        if problem.rounding_matters and not affordable(problem.n_blocks, problem.block_size):
            # With no penalty, the slopes must be right in every column, and no factor covers them.
            # The solves may cost as much as the iterations have.
            most = FEWEST_CONJUGATE_STEPS + self.renewal.n_iterations
            stiffness = objective.penalty.curvature(objective.x)
            return IterativeSystem(problem, self.shards, stiffness, most)
        if not self._predicts_slopes:
            return None
        # A softmax's old curvature would take probabilities that have since fallen below zero.
        if spare is None or problem.calculus.coupled:
            return objective.newton_system(hessian_request(problem, self.preconditioner.form, 0.0))
        return spare
