"""Which solvers `solver="auto"` runs, and in what order. `plan` reads as a table.

A second-order solver is all but sure to finish, at a cost that is known beforehand. A first-order
one may be far cheaper, or may crawl. So where the sure way is dear, the cheap one goes first, with
the patience to spend about as much: no problem then takes much over twice as long as the better
choice would have, on either side of any threshold. The `everyday` benchmark shows each row.
"""

from __future__ import annotations

from functools import partial

from .._calculus.scalar import ScalarCalculus
from .._data.samples import Samples
from .crowding import has_many_sparse_columns, suits_dual_ascent
from .problem import Problem
from .run import Stage
from .solvers.wrappers.working_columns import WorkingColumns
from .solvers.wrappers.working_rows import WorkingRows, first_rows, would_suffice
from .stages import as_second_order_sees, in_row_space, refusal, stage
from .work import CALLS, Work

# Under L1, a working set pays from this many columns.
MANY_SPARSE_COLUMNS, MANY_DENSE_COLUMNS = 200, 500
# The iterations that each second-order solver usually takes.
NEWTON_ITERATIONS, INTERIOR_ITERATIONS = 5, 11
# It runs at once if all its Hessians cost fewer iterations of L-BFGS than this, which takes several
# times as many with a kink.
CHEAP, CHEAP_WITH_A_KINK = 13, 180
# With more rows than this for each weight, and than this in all, samples and working sets of rows
# save more than an interior point's sure steps do.
TALL, MANY_ROWS = 60, 2500
# Under a loss that goes flat, a row has curvature for about this many outputs.
CURVED_OUTPUTS = 2
# The most epochs that dual ascent gets. Under a loss that goes flat, L-BFGS would be slower still.
MOST_EPOCHS, MOST_EPOCHS_IF_FLAT = 60, 3000
# What one of them costs in iterations of L-BFGS. Under such a loss, many short sweeps follow it.
EPOCH, EPOCH_IF_FLAT = 2, 7
# On one-hot columns, L-BFGS takes up to about this many iterations with a diagonal for a Hessian.
# On word counts, or on any words under a loss that goes flat, it would take hundreds.
ITERATIONS_BY_DIAGONAL = 60
# L-BFGS gets at least these. It needs about 35 where a whole class lies on a hinge's kink, as when
# a rare class cannot be told apart, and working rows are then far too few.
FEWEST_ITERATIONS = 45


def plan(problem: Problem, solver: str, tol: float, seed: int, follows_start: bool) -> list[Stage]:
    """`follows_start` asks for iterates that go on from the start, each a sensible model."""
    if solver != "auto":
        if reason := refusal(solver, problem):
            raise ValueError(
                f"solver={solver!r} cannot fit this model: {reason}. Use solver='auto'."
            )
        return [stage(solver, problem, seed=seed)]

    lbfgs = stage("lbfgs", problem)  # it takes any problem, so it ends every plan
    if not isinstance(problem.data, Samples):
        return [lbfgs]
    if follows_start or not problem.calculus.convex:
        return [stage("cd", problem) if _selects_among_many(problem) else lbfgs]
    if _selects_among_many(problem):
        return [*_on_working_columns(problem, tol), stage("cd", problem, 1000), lbfgs]
    sure, cost = _second_order(problem), _second_order_cost(problem)
    if sure and _is_cheap(problem, cost):
        return [*sure, lbfgs]
    return _first_order_first(problem, tol, sure, cost)


def _first_order_first(problem: Problem, tol: float, sure: list[Stage], cost: float) -> list[Stage]:
    """Where the `sure` stages have a high `cost`, or there are none."""
    lbfgs, overtaken = stage("lbfgs", problem), None
    if _has_few_deciding_rows(problem) and sure:
        rows = Stage(sure[-1].name, partial(WorkingRows, _second_order, tol))
        sure, cost = [rows, *sure], _working_rows_cost(problem)
        if problem.calculus.kinked and cost < CHEAP_WITH_A_KINK:
            overtaken = partial(would_suffice, problem)
    first = lbfgs._replace(patience=max(cost / 4, FEWEST_ITERATIONS), overtaken=overtaken)
    usual = [first, *sure, lbfgs] if sure else [lbfgs]
    if refusal("sdca", problem):
        return usual
    flat = problem.calculus.goes_flat
    most = MOST_EPOCHS_IF_FLAT if flat else MOST_EPOCHS
    # Its seed is fixed, since nothing that "auto" chooses should make a convex fit random.
    epochs = cost / (EPOCH_IF_FLAT if flat else EPOCH)
    ascent = stage("sdca", problem, min(max(epochs, 20), most) if sure else most, seed=0)
    from_ascent = [ascent, *sure, lbfgs] if flat else [ascent, *usual]
    if suits_dual_ascent(problem):
        return from_ascent
    if has_many_sparse_columns(problem):
        return [lbfgs._replace(patience=ITERATIONS_BY_DIAGONAL), *from_ascent]
    return usual


def _second_order(problem: Problem) -> list[Stage]:
    """Newton's method for a smooth loss, and then the interior-point method for a piecewise one."""
    if refusal("newton", problem):  # for the size of its Hessian, which both have
        return []
    interior = problem.calculus.piecewise
    # With hardly more rows than columns, Newton's active sets change one weight at a time.
    degenerate = not problem.penalty.smooth and problem.data.shape[0] < 2 * problem.shape[1]
    stages = [stage("interior-point", problem)] if interior else []
    if problem.calculus.kinked or (interior and degenerate):
        return stages
    return [stage("newton", problem, 30 if interior else 200), *stages]


def _second_order_cost(problem: Problem) -> float:
    """That of its Hessians, in iterations of L-BFGS."""
    (n, d), calculus, small = problem.data.shape, problem.calculus, as_second_order_sees(problem)
    iterations = INTERIOR_ITERATIONS if calculus.kinked else NEWTON_ITERATIONS
    count = small.n_blocks
    if calculus.quadratic:  # one step, with one Hessian for all the outputs
        iterations = count = 1
    flat = calculus.goes_flat and not calculus.kinked and count > CURVED_OUTPUTS
    rows = int(n * CURVED_OUTPUTS / count) + 1 if flat else None
    cost = iterations * Work.of(small, n).hessians(count, small.block_size, rows)
    if small is not problem:
        cost += n * n * d * problem.data.density**2 / 2
    return cost / Work.of(problem, n).iteration


def _is_cheap(problem: Problem, cost: float) -> bool:
    if not problem.calculus.kinked:
        return cost < CHEAP or not problem.penalty.smooth  # L-BFGS could only smooth the penalty
    if problem.data.density < 1 and in_row_space(problem) and not refusal("sdca", problem):
        return False  # sparse rows hardly overlap, so a few epochs do
    tall = problem.data.shape[0] > max(TALL * problem.block_size, MANY_ROWS)
    return cost < CHEAP_WITH_A_KINK and not tall


def _has_few_deciding_rows(problem: Problem) -> bool:
    """Whether most rows can be folded away, as they lie on straight pieces of the loss."""
    calculus, n = problem.calculus, problem.data.shape[0]
    folds = isinstance(calculus, ScalarCalculus) and calculus.ramps and calculus.goes_flat
    return bool(folds) and n > 4 * first_rows(n, problem.shape[1])


def _working_rows_cost(problem: Problem) -> float:
    """That of two or three rounds for each output, in iterations of L-BFGS."""
    n, (k, width) = problem.data.shape[0], problem.shape
    each = 2 * CALLS + 2 * first_rows(n, width) * width**2 / 2
    return 2.5 * INTERIOR_ITERATIONS * k * each / Work.of(problem, n).iteration


def _selects_among_many(problem: Problem) -> bool:
    many = MANY_SPARSE_COLUMNS if problem.data.density < 1 else MANY_DENSE_COLUMNS
    return problem.penalty.l1 is not None and problem.shape[1] > many


def _on_working_columns(problem: Problem, tol: float) -> list[Stage]:
    """Coordinate descent finishes easy problems, and finds most of the columns of hard ones. On
    dense columns its steps cost almost as much as an interior point's."""
    interior = problem.calculus.piecewise
    patience = 6 if interior and problem.data.density == 1 else 25
    name = "interior-point" if problem.calculus.kinked else "newton"
    return [
        stage("cd", problem, patience),
        Stage(name, partial(WorkingColumns, _second_order, tol)),
    ]
