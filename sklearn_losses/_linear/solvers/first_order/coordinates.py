"""Proximal Newton steps by coordinate descent, for L1 on many columns (Yuan, Ho and Lin, 2012).

Each step touches only the columns that have a weight or most want one.
"""

from __future__ import annotations

import numpy as np

from ...._threads import in_threads
from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...constants import needs_intercept
from ...elastic_net import needs_elastic_net
from ...newton_system import affordable
from ...objective import Objective
from ...problem import Problem
from ...shard import HessianRequest
from ...work import SPARSE_PAIR, Work
from ..second_order.newton import ProximalSolver

FIRST_COLUMNS = 256  # that may join in one step; after that, the set may double
LEAST_CURVATURE = 1e-9  # of a row, so that no column is without
BUDGET = 2**28  # entries that one step may read, so that Ctrl-C is heard
PASSES_PER_STEP = 10  # about what a step costs, in iterations of L-BFGS


class CoordinateDescent(ProximalSolver):
    @staticmethod
    def refusal(problem: Problem) -> str | None:
        if not problem.penalised:
            return "it needs alpha > 0"
        return needs_elastic_net(problem.raw_penalty) or needs_intercept(problem.calculus)

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self.work, self.spent = Work.of(self.problem, self.problem.data.shape[0]), 0.0
        self.entries_read = 0

    def step(self, goal: Array) -> bool:
        objective = self.objective
        before, start, slopes = objective.values, objective.x, objective.kkt_violation()
        self._move_to(self._model_minimum())
        self.foreseen_gain = np.abs(self.problem.dot(slopes, objective.x - start))
        self.spent += PASSES_PER_STEP * self.work.iteration
        self.decrement = np.abs(before - self.values)
        self.expected_gap = self.plain_gap = self.objective.plain_gap()
        if self._certifying_columns() is not None:
            self.expected_gap = np.minimum(self.expected_gap, self.decrement)
        return self._progressing(self.plain_gap)

    @property
    def inner_work(self) -> float:
        return SPARSE_PAIR * self.entries_read + super().inner_work

    @property
    def excess(self) -> Array:
        """From the slopes: near the optimum, a difference of two objectives is rounding."""
        return self.foreseen_gain

    def _certifying_columns(self) -> Array | None:
        """The columns that have a weight, once the work so far has paid for their Hessian."""
        columns = np.append(
            np.flatnonzero(self.objective.x[:, :-1].any(axis=0)), self.problem.shape[1] - 1
        )
        count = self.problem.n_blocks
        side = len(columns) * self.problem.n_outputs // count
        paid = affordable(count, side) and self.work.hessians(count, side, None) <= self.spent
        return columns if paid else None

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        objective, system = self.objective, None
        plain = (self.plain_gap <= tolerance.allowed(self.values) / 2).all()
        if not plain and (columns := self._certifying_columns()) is not None:
            request = HessianRequest(self.problem.calculus.coupled, columns)
            system = objective.newton_system(request, self._free())
        return objective.certify(params, tolerance, system)

    def _working_sets(self) -> Array:
        """For each output, the columns whose weight is not zero, and those that most want one."""
        violations = np.abs(self.objective.kkt_violation()[:, :-1])
        chosen = self.objective.x[:, :-1] != 0
        for own, violation in zip(chosen, violations):
            new, room = np.flatnonzero((violation > 0) & ~own), max(int(own.sum()), FIRST_COLUMNS)
            if len(new) > room:
                new = new[np.argpartition(-violation[new], room)[:room]]
            own[new] = True
        return chosen

    def _model_minimum(self) -> Array:
        """Each output on its own. The kernel works on the raw columns, which may be sparse."""
        from ...._data.kernels import csr_parts
        from . import coordinate_kernels as kernels

        objective, shard, chosen = self.objective, self.shards.local, self._working_sets()
        design, x, union = shard.features.design, objective.x, np.flatnonzero(chosen.any(axis=0))
        block, centre = design.matrix.columns(union, design.scaler.centre[union])
        parts, factor = csr_parts(block), design.scaler.factor[union]
        curvature = shard.curvature(objective.damping).diagonal
        gradient, target = objective.gradient - objective.penalty_slopes, x.copy()
        penalty = self.problem.elastic_net.select(union)
        lower, upper = penalty.bounds or (-np.inf, np.inf)

        def solve(k: int) -> int:
            own = (
                curvature[:, k] + LEAST_CURVATURE * curvature[:, k].max() + 1e-100
            ) * shard.weights
            table = np.zeros((len(union), kernels.FIELDS))
            table[:, kernels.WEIGHT] = start = x[k, union] * factor
            table[:, kernels.SLOPE] = gradient[k, union] / factor + centre * gradient[k, -1]
            table[:, kernels.L1] = penalty.steepness / factor
            table[:, kernels.L2] = penalty.l2 / factor**2
            table[:, kernels.LOWER], table[:, kernels.UPPER] = lower * factor, upper * factor
            order, freedom = np.flatnonzero(chosen[k, union]), design.constant / own.sum()
            slope = gradient[k, -1]
            bias, left = kernels.descend(*parts, order, own, table, slope, freedom, BUDGET)
            target[k, union] = table[:, kernels.WEIGHT] / factor
            target[k, -1] += bias + np.einsum("i,i", table[:, kernels.WEIGHT] - start, centre)
            return BUDGET - left

        self.entries_read += sum(in_threads(solve, range(len(x))))
        return target
