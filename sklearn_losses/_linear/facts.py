"""What the rules of `solver="auto"` ask about a problem. Each fact is found once, if it is asked.

Costs are counted in iterations of L-BFGS, from sizes alone.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from .._calculus.scalar import ScalarCalculus
from .._data.samples import Samples
from .problem import Problem
from .row_sample import first_size, most_size
from .run import Stage
from .sampling import SORTED_ROWS
from .solvers.second_order.interior_point import EliminatingInteriorPoint
from .solvers.stochastic.proximal_sdca import ProximalDualAscent
from .solvers.wrappers.working_rows import first_rows, rows_after_a_sample
from .stages import as_second_order_sees, in_row_space, refusal, second_order_stages
from .work import CALLS, Work

# Under L1, a working set pays from this many columns.
MANY_SPARSE_COLUMNS, MANY_DENSE_COLUMNS = 200, 500
# The iterations that each second-order solver usually takes.
NEWTON_ITERATIONS, INTERIOR_ITERATIONS = 5, 11
# Hessians are cheap if all of them cost less than L-BFGS usually does, which is more with a kink.
CHEAP, CHEAP_WITH_A_KINK = 13, 180
# Least squares on wide dense data fits every direction of the rows, and L-BFGS must find them all.
CHEAP_ON_WIDE_DATA = 60
# With more rows than this for each weight, and than this in all, samples and working sets of rows
# save more than an interior point's sure steps do.
TALL, MANY_ROWS = 60, 2500
ROWS_PER_DRAWN = 6  # with fewer, steps on a sample cost as much as the passes that they save
DEAR_HESSIAN = 1000  # columns, from which L-BFGS is left with a diagonal for many iterations
# Dual ascent takes about ten epochs with up to this many rows for each weight, or up to this ratio
# of the columns' mean square to the L2 penalty.
FEW_ROWS_PER_WEIGHT, WELL_CONDITIONED = 5, 100
MANY_WEIGHTS = 250  # from here it repays loading Numba for a dense X


@dataclass
class Facts:
    problem: Problem
    tol: float
    follows_start: bool  # whether iterates must go on from the start, each a sensible model

    def __post_init__(self) -> None:
        problem, calculus = self.problem, self.problem.calculus
        self.n_rows, self.n_columns = problem.data.shape
        self.on_cluster = not isinstance(problem.data, Samples)
        # `density` is a product's cost over a dense one's, not the share of cells that are stored.
        self.sparse = problem.data.density < 1
        self.kinked, self.goes_flat = calculus.kinked, calculus.goes_flat
        self.needs_descent = self.follows_start or not calculus.convex
        # A sample that is drawn by position shows the rows' order, which smaller fits must not.
        self.may_draw = self.n_rows > SORTED_ROWS and not self.needs_descent

    @cached_property
    def l1_on_many_columns(self) -> bool:
        many = MANY_SPARSE_COLUMNS if self.sparse else MANY_DENSE_COLUMNS
        if self.n_columns < many or refusal("cd", self.problem):
            return False
        return bool(self.problem.penalty.steepness.any())

    @cached_property
    def suits_proximal_ascent(self) -> bool:
        """Under L1, coordinate descent is quicker unless the loss goes flat: its Hessian is then
        singular, or all but. With no L1, plain dual ascent is quicker if it applies."""
        if not (self.sparse and ProximalDualAscent.takes(self.problem)):
            return False
        if self.l1_on_many_columns:
            return self.goes_flat
        return self.n_columns >= DEAR_HESSIAN and not self.takes_dual_ascent

    @cached_property
    def free_columns_beside_a_factor(self) -> bool:
        """Dual ascent cannot take an unpenalised column, and L-BFGS cannot prove it at a kink."""
        problem = self.problem
        if not (self.kinked and self.n_columns >= DEAR_HESSIAN):
            return False
        return not problem.raw_penalty.strength.all() and EliminatingInteriorPoint.suits(problem)

    @cached_property
    def l2_on_many_sparse_columns(self) -> bool:
        return self.sparse and self.n_columns >= DEAR_HESSIAN and self.takes_dual_ascent

    @cached_property
    def tall_and_smooth(self) -> bool:
        """Whether Newton's method on a sample costs little beside a pass over all the rows."""
        problem, n = self.problem, self.n_rows
        if not self.may_draw or self.kinked or refusal("newton", problem):
            return False
        size, work = first_size(problem), Work.of(problem, n)
        hessians = Work.of(problem, size).hessians(problem.n_blocks, problem.block_size, None)
        small = size <= min(n / ROWS_PER_DRAWN, most_size(problem))
        return small and hessians < ROWS_PER_DRAWN * work.iteration

    @cached_property
    def second_order(self) -> list[Stage]:
        return second_order_stages(self.problem)

    @cached_property
    def hessians_are_cheap(self) -> bool:
        problem = self.problem
        if not self.second_order:
            return False
        if problem.calculus.quadratic and in_row_space(problem) and not self.sparse:
            return self.second_order_cost < CHEAP_ON_WIDE_DATA
        if not self.kinked:  # L-BFGS could only smooth L1 or bounds
            return not problem.penalty.quadratic or self.second_order_cost < CHEAP
        if self.sparse and in_row_space(problem) and self.takes_dual_ascent:
            return False  # sparse rows hardly overlap, so a few epochs do
        tall = self.n_rows > max(TALL * problem.block_size, MANY_ROWS)
        return not tall and self.second_order_cost < CHEAP_WITH_A_KINK

    @cached_property
    def takes_dual_ascent(self) -> bool:
        return not refusal("sdca", self.problem)

    @cached_property
    def suits_dual_ascent(self) -> bool:
        """Its epochs must be cheap beside the other solvers' work, and there must be few of them.

        A row's step disturbs the scores of the rows that share its columns. That soon settles if
        there are so few rows that each can be fitted for itself, or if the penalty is strong.
        """
        problem = self.problem
        if not self.takes_dual_ascent:
            return False
        n_weights = problem.block_size if self.kinked else self.n_columns
        wide = in_row_space(problem) and (self.goes_flat or not self.second_order)
        cheap_epochs = self.sparse or wide or (self.kinked and n_weights > MANY_WEIGHTS)
        few_rows = self.n_rows < FEW_ROWS_PER_WEIGHT * n_weights
        return cheap_epochs and (few_rows or self._condition() < WELL_CONDITIONED)

    def _condition(self) -> float:
        """The mean column's mean square, over the L2 penalty."""
        problem, moments = self.problem, self.problem.moments.overall
        centred = problem.model.constant and not self.sparse
        squares = moments.variance if centred else moments.variance + moments.mean**2
        return float(squares.mean() / problem.raw_penalty.l2[0])

    @cached_property
    def few_rows_decide(self) -> bool:
        """Whether most rows lie on straight pieces of the loss, so that a second-order solver can
        work on the others."""
        calculus, n = self.problem.calculus, self.n_rows
        straight = isinstance(calculus, ScalarCalculus) and calculus.ramps and self.goes_flat
        return bool(straight and self.second_order) and n > 4 * first_rows(n, self.n_columns + 1)

    @cached_property
    def few_rows_can_travel(self) -> bool:
        """Whether a cluster's rows near a kink fit on the client, with room for them to double."""
        if not (self.may_draw and self.kinked):
            return False
        most = most_size(self.problem) * self.problem.data.density  # they travel as dense rows
        return self.few_rows_decide and 2 * rows_after_a_sample(self.problem) <= most

    @cached_property
    def has_support_rows(self) -> bool:
        """Whether a loss of coupled outputs may leave most of many rows with no slope."""
        calculus, many = self.problem.calculus, self.n_rows > MANY_ROWS and not self.on_cluster
        return calculus.coupled and calculus.piecewise and many and bool(self.second_order)

    @cached_property
    def second_order_cost(self) -> float:
        """That of the Hessians of a whole fit on all the rows."""
        problem, n = self.problem, self.n_rows
        reduced = as_second_order_sees(problem)
        iterations = INTERIOR_ITERATIONS if self.kinked else NEWTON_ITERATIONS
        count, rows = reduced.n_blocks, None
        if problem.calculus.quadratic:  # one step, with one Hessian for all the outputs
            iterations = count = 1
        if self.goes_flat and not self.kinked and count > 2:
            rows = 2 * n // count + 1  # a row has curvature for about two of the outputs
        work = iterations * Work.of(reduced, n).hessians(count, reduced.block_size, rows)
        if reduced is not problem:  # the rows' inner products
            work += n * n * self.n_columns * problem.data.density**2 / 2
        return work / Work.of(problem, n).iteration

    @cached_property
    def fallback_cost(self) -> float:
        """That of the second-order fit which would take over from a first-order solver."""
        if not self.few_rows_decide:
            return self.second_order_cost
        n, (k, width) = self.n_rows, self.problem.shape
        iteration = 2 * CALLS + first_rows(n, width) * width**2
        rounds = 2.5 * k  # two or three working sets for each output
        return rounds * INTERIOR_ITERATIONS * iteration / Work.of(self.problem, n).iteration
