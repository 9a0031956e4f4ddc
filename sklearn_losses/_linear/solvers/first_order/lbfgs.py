"""Preconditioned L-BFGS (Nocedal and Wright, chapter 7). It takes any problem, on Dask too."""

from __future__ import annotations

import numpy as np

from ...._optimize.quasi_newton import History
from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...objective import Objective
from ..base import DescentSolver
from .preconditioner import Preconditioner

# Wolfe's curvature constant: where an iteration costs only a few probes, and where it costs more.
LOOSE_SEARCH, CLOSE_SEARCH = 0.5, 0.2


class LBFGS(DescentSolver):
    def __init__(self, objective: Objective) -> None:
        self.preconditioner, self.history = Preconditioner(objective), History()
        self.work = self.preconditioner.work
        close = self.work.probes_are_cheap or self.preconditioner.ages_quickly
        self.curvature_constant = CLOSE_SEARCH if close else LOOSE_SEARCH
        super().__init__(objective)

    def restart(self) -> None:
        super().restart()
        self.history.pairs.clear()
        self.preconditioner.outdate()
        self.direction: Array | None = None

    def step(self, goal: Array) -> bool:
        objective, preconditioner = self.objective, self.preconditioner
        if preconditioner.refresh_if_due():
            self.direction = None
            if preconditioner.has_hessian:  # it knows more than the pairs do
                self.history.pairs.clear()
        direction = self._direction() if self.direction is None else self.direction
        gradient, before = objective.gradient, objective.values
        steps = objective.search(direction, self.curvature_constant)
        preconditioner.count_iteration(steps)
        self.history.remember(
            *map(self._by_block, (steps[:, None] * direction, objective.gradient - gradient))
        )
        if not steps.any():
            self.history.pairs.clear()

        self.values, self.direction = objective.values, self._direction()
        self.decrement = np.abs(self.problem.dot(objective.gradient, self.direction)) / 2
        if not preconditioner.has_hessian:  # a diagonal foresees little of what is left
            self.decrement = np.maximum(self.decrement, 10 * (before - self.values))
        plain = objective.plain_gap() + self.decrement
        self.expected_gap = np.minimum(self._corrected_gap(preconditioner.inflation), plain)
        return self._progressing(self.decrement) or preconditioner.improve()

    def _by_block(self, params: Array) -> Array:
        return params.reshape(self.problem.n_blocks, -1)

    def _direction(self) -> Array:
        def solve(rhs: Array) -> Array:
            step = self.preconditioner.solve(self.problem.centred(rhs.reshape(self.problem.shape)))
            return self._by_block(self.problem.centred(step))

        gradient = self._by_block(self.objective.gradient)
        rescale = not self.preconditioner.has_hessian
        return self.history.direction(gradient, solve, rescale).reshape(self.problem.shape)

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        plain = self.objective.plain_gap() <= tolerance.allowed(self.values) / 2
        system = None if plain.all() else self.preconditioner.certifying_system()
        return self.objective.certify(params, tolerance, system)
