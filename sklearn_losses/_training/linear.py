"""The choice and set-up of a linear model's solver."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from .._data.matrix import Sparse
from .._data.moments import Scaler
from .._data.samples import Samples
from .._models.linear import LinearModel
from .._objective.batch import LinearObjective
from .._objective.penalty import Penalty
from .._objective.preconditioner import affordable
from .._objective.shards import LinearShard
from .._runtime import require_memory
from .._solvers.coordinates import descend
from .._solvers.epochs import Cycles, run_epochs
from .._solvers.lbfgs import minimise
from .._solvers.result import Result, Status
from .._solvers.rows import RowProblem
from .._solvers.sdca import DualAscent
from .._solvers.sgd import ProximalSGD
from .._typing import Array
from .task import Monitor, Task, Trained, watching

TOL = 1e-4
SGD_TOL = 5e-3
# SGD's best first rate, measured on tables and text, is near RATE / (slope * sqrt(length * rows)).
RATE = 3.0
MOBILITY = 0.1  # of the bias under SDCA, beside a typical row's squared length
STREAM_SHARE = 0.35  # of that rate, for a stream, where it never falls to zero
# A column's scale counts this many times alpha, which is what the Hessian's diagonal holds beside
# the variance, for a typical curvature of the loss.
PENALTY_SHARE = 4.0


@dataclass(frozen=True)
class LinearTask(Task):
    """Minimise the weighted loss + l2 / 2 * |W|^2 + l1 * |W|_1, with W in the units of X.

    None stands for a solver's own default.
    """

    l2: float
    l1: float
    fit_intercept: bool
    solver: str
    tol: float | None
    max_iter: int | None
    learning_rate: float | None

    @cached_property
    def distinct(self) -> tuple[Array, Array]:
        """`distinct_rows` of data in memory."""
        from .._data.distinct import distinct_rows

        assert isinstance(self.data, Samples)
        return distinct_rows(self.data)


def train_linear(task: LinearTask, monitor: Monitor | None) -> Trained:
    """Choose a solver, set it up and run it."""
    solver = _choose_solver(task, monitor is not None and monitor.stops_early)
    k, d, copies = task.n_outputs, task.data.shape[1], 32 if solver == "lbfgs" else 5
    require_memory(
        8.0 * copies * k * d,
        f"Training {k:,} x {d:,} weights with solver={solver!r}",
        "Use fewer features or classes.",
    )
    return {"lbfgs": _lbfgs, "cd": _cd, "sgd": _sgd, "sdca": _sdca}[solver](task, monitor)


def _choose_solver(task: LinearTask, stops_early: bool) -> str:
    data, calculus, l2, l1 = task.data, task.calculus, task.l2, task.l1
    if not isinstance(data, Samples):
        return "lbfgs"
    if task.stream is not None:
        return "sgd"
    dual = calculus.convex and l2 > 0 and not l1
    if task.solver == "sdca" and not (dual and task.start is None):
        raise ValueError(
            "solver='sdca' needs alpha > 0, l1_ratio=0, warm_start=False, and a convex margin "
            "or residual loss, cross-entropy or the multi-class hinge. Use solver='lbfgs' or "
            "'auto'."
        )
    if task.solver == "cd" and not (l1 or l2):
        raise ValueError("solver='cd' needs alpha > 0. Use solver='lbfgs' or 'auto'.")
    if task.solver != "auto":
        return task.solver
    d, sparse = data.shape[1], data.matrix.sparse
    if l1 and d > (200 if sparse else 1000):
        return "cd"
    if not dual or stops_early or (task.start and task.max_iter):
        return "lbfgs"
    # Rows that are fewer than the columns overlap little, which suits a step for each row.
    wide = d > 100 and data.shape[0] <= 4 * d  # else not worth counting the distinct ones
    if calculus.goes_flat and wide and len(task.distinct[0]) <= d:
        return "sdca"
    if not (sparse and d > 1000 and data.matrix.stored > 2**15):
        return "sdca" if _few_support_rows(task, data) else "lbfgs"
    # SDCA needs about as many epochs as one row's step can move its own score. They are short
    # where most rows have no slope, which is also where L-BFGS most needs a Hessian.
    reach = (task.moments.variance + task.moments.mean**2).sum() / (data.shape[0] * l2)
    if not calculus.goes_flat:
        return "sdca" if reach < 12 else "lbfgs"
    return "sdca" if reach < 300 or not affordable(task.n_outputs, d + 1) else "lbfgs"


def _few_support_rows(task: LinearTask, data: Samples) -> bool:
    """Whether a kink that couples the classes is likely to hold few rows, for the many weights.

    L-BFGS then needs many large Hessians, while SDCA's epochs are short.
    """
    size = task.n_outputs * (data.shape[1] + 1)
    if not (task.calculus.coupled and task.calculus.kinked and size > 300):
        return False
    n = len(task.distinct[0])
    reach = task.moments.variance.sum() / (n * task.l2)
    return reach < 5000 and (n < 5 * size or not affordable(1, size))


def _limits(task: LinearTask) -> tuple[float, int]:
    return TOL if task.tol is None else task.tol, task.max_iter or 10_000


def _model(task: LinearTask) -> tuple[LinearModel, Penalty, Array]:
    """The model on standardised columns, its penalty, and the parameters to start from."""
    l2, l1 = task.l2, task.l1
    scaler = Scaler.standardising(task.moments, task.fit_intercept, PENALTY_SHARE * (l2 + l1 * l1))
    model = LinearModel(scaler, task.n_outputs, float(task.fit_intercept))
    factor = model.penalty_factor()
    penalty = Penalty(l2 * factor * factor, l1 * factor if l1 else None)
    if task.start is None:
        return model, penalty, np.zeros(model.shape)
    if task.stream is None:
        return model, penalty, model.load(task.start.layers(model.sizes))
    return model, penalty, task.start.parameters(model)


def _lbfgs(task: LinearTask, monitor: Monitor | None) -> Trained:
    model, penalty, start = _model(task)
    objective = LinearObjective(task.data, task.calculus, model, task.moments, penalty, start)
    tol, max_iter = _limits(task)
    return _run(task, "lbfgs", model, partial(minimise, objective), tol, max_iter, monitor)


def _cd(task: LinearTask, monitor: Monitor | None) -> Trained:
    model, penalty, start = _model(task)
    shard = task.data.attach(LinearShard, task.calculus, model)
    patience = 1000 if task.calculus.kinked else 100
    solve = partial(descend, shard, penalty, start)
    return _backed_by_lbfgs(task, "cd", model, solve, patience, monitor)


def _sgd(task: LinearTask, monitor: Monitor | None) -> Trained:
    from .._data.distinct import even_visits

    samples, stream = task.data, task.stream
    assert isinstance(samples, Samples)
    model, penalty, start = _model(task)
    moments, factor = task.moments, model.scaler.factor
    squares = moments.variance if task.fit_intercept else moments.variance + moments.mean**2
    length = float(squares * factor @ factor) + model.constant or 1.0  # of a row, squared
    rate = task.learning_rate or 1.0
    rate *= RATE / (task.calculus.typical_slope * length)
    if stream is None:
        rows, weights = even_visits(*task.distinct)
        first = min(max(math.ceil(2**17 / len(rows)), 2), 50)
        tol, max_iter = SGD_TOL if task.tol is None else task.tol, task.max_iter or 256 * first
        rate, clock = rate * math.sqrt(length / (length + len(rows))), None
    else:
        rows = samples.weights.nonzero()[0]
        # A batch's weights count against those of the whole stream.
        batch_share = (task.weight - stream.weight) / task.weight
        weights = samples.weights[rows] * (batch_share * (stream.n_rows + len(rows)))
        first, tol, max_iter = 1, 0.0, 1
        rate, clock = rate * STREAM_SHARE, (stream.n_steps, length)
    problem = RowProblem(samples, rows, weights, task.calculus, model, penalty)
    stepper = ProximalSGD(problem, start, rate, task.seed, clock)
    solve = partial(run_epochs, stepper, Cycles(first, 2))
    return _run(task, "sgd", model, solve, tol, max_iter, monitor)


def _sdca(task: LinearTask, monitor: Monitor | None) -> Trained:
    samples, d, moments, l2 = task.data, task.data.shape[1], task.moments, task.l2
    assert isinstance(samples, Samples)
    centre, constant = Scaler.standardising(moments, task.fit_intercept).coarse().centre, None
    if isinstance(matrix := samples.matrix, Sparse):
        centre = centre * matrix.full(moments.variance < centre**2)  # the others stay sparse
    rows, weights = task.distinct
    # The typical row, which a few long ones must not outweigh, without its constant columns.
    lengths = matrix.squared_norms(centre, 1.0 * (moments.variance > 0))[rows]
    logs = np.log2(lengths + 1e-2 * moments.variance.sum() + 1e-200)
    typical = np.einsum("i,i", logs, weights) + math.log2(MOBILITY)
    # However short the rows, the loss must pull on the bias harder than its centre does.
    mobility = 2.0 ** round(max(typical, math.log2(50 * l2)))
    levels = moments.mean * (moments.variance == 0)
    if matrix.sparse and not task.fit_intercept and np.abs(levels).max() ** 2 > mobility:
        constant = (column := int(np.abs(levels).argmax())), float(levels[column])
    scaler = Scaler(centre, np.ones(d))
    model = LinearModel(scaler, task.n_outputs, task.fit_intercept * math.sqrt(mobility))
    penalty = Penalty(l2 * model.penalty_factor())
    problem = RowProblem(samples, rows, weights / weights.mean(), task.calculus, model, penalty)
    solve = partial(
        run_epochs, DualAscent(problem, l2, task.seed, mobility, constant), Cycles(1, 1)
    )
    trained = _backed_by_lbfgs(task, "sdca", model, solve, 300, monitor)
    # SDCA does not standardise X, so the size of its parameters tells a stream nothing.
    return replace(trained, scaling=None) if trained.solver == "sdca" else trained


def _run(
    task: LinearTask,
    solver: str,
    model: LinearModel,
    solve: Callable[..., Result],
    tol: float,
    max_iter: int,
    monitor: Monitor | None,
) -> Trained:
    if monitor:
        monitor.begin(solver, max_iter)
    result = solve(tol, max_iter, watching(monitor, model))
    return Trained.of(result, model, task.data.dtype, solver)


def _backed_by_lbfgs(
    task: LinearTask,
    solver: str,
    model: LinearModel,
    solve: Callable[..., Result],
    patience: int,
    monitor: Monitor | None,
) -> Trained:
    """Under "auto", L-BFGS goes on where `solve` has not converged in `patience` iterations."""
    tol, max_iter = _limits(task)
    if task.solver != "auto" or not tol or max_iter <= patience:
        return _run(task, solver, model, solve, tol, max_iter, monitor)
    if monitor:
        monitor.begin(solver, max_iter)
    first = solve(tol, patience, watching(monitor, model))
    if first.status in (Status.CONVERGED, Status.STOPPED):
        return Trained.of(first, model, task.data.dtype, solver)
    scaled, penalty, _ = _model(task)
    start = scaled.load(model.export(first.params))
    objective = LinearObjective(task.data, task.calculus, scaled, task.moments, penalty, start)
    second = minimise(objective, tol, max_iter - len(first.curve), watching(monitor, scaled))
    both = replace(second, curve=first.curve + second.curve)
    return Trained.of(both, scaled, task.data.dtype, "lbfgs")
