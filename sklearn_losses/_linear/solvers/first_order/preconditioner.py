"""The first guess of L-BFGS at the inverse Hessian: H0 in Nocedal and Wright, algorithm 7.4.

It has up to three forms: the diagonal, with a few dominant columns treated exactly; a matrix for
each output; and, where the loss couples the outputs, one matrix for all.
"""

from __future__ import annotations

from typing import NamedTuple

from ...._typing import Array
from ...newton_system import TINY, affordable
from ...objective import Objective
from ...problem import Problem
from ...shard import HessianRequest, LinearShard
from ...work import Work

MOST_DOMINANT = 64  # columns that are treated exactly beside a diagonal


class Form(NamedTuple):
    """Which part of the Hessian a preconditioner holds, and from how many rows."""

    n_matrices: int
    side: int
    sample_size: int | None  # None for every row
    columns: Array | None = None  # the dominant ones, beside a diagonal; None for all

    @property
    def diagonal(self) -> bool:
        return self.columns is not None

    def cost(self, work: Work) -> float:
        """In iterations. The diagonal takes passes of its own over X."""
        hessians = work.hessians(self.n_matrices, self.side, self.sample_size)
        return hessians / work.iteration + 4 * self.diagonal


def full_forms(problem: Problem, work: Work) -> list[Form]:
    """Those that take every column and fit in memory, the cheaper first."""
    k, width = problem.shape
    sizes = [(k, width), (1, k * width)] if problem.calculus.coupled else [(k, width)]
    return [Form(*size, work.sample_size(*size)) for size in sizes if affordable(*size)]


def diagonal_form(problem: Problem, work: Work) -> Form:
    count, together = problem.n_blocks, problem.n_outputs // problem.n_blocks
    columns = problem.dominant_columns(min(MOST_DOMINANT, 1024 // together))
    side = together * len(columns)
    return Form(count, side, work.sample_size(count, side), columns)


class Preconditioner:
    """The factored Hessian of this form at the objective's present point. It never changes."""

    def __init__(self, objective: Objective, form: Form) -> None:
        problem, damping = objective.problem, objective.damping
        self.form, self.damped = form, bool(damping.any())
        self.system = objective.newton_system(hessian_request(problem, form, damping))
        if form.diagonal:
            diagonals = objective.shards.sum(LinearShard.diagonals, damping, problem.mean_squares)
            self.inverse_diagonal = 1 / (diagonals + self.system.stiffness + TINY)

    def solve(self, rhs: Array) -> Array:
        return self.system.solve(rhs, self.inverse_diagonal * rhs if self.form.diagonal else None)


def hessian_request(problem: Problem, form: Form, damping: Array | float) -> HessianRequest:
    joint = form.n_matrices < problem.n_outputs
    return HessianRequest(joint, form.columns, form.sample_size, damping)
