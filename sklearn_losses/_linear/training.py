"""The training of a linear model: from a task to its problems, and from their runs to a result."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._calculus.base import ExactCalculus, PerOutput
from .._data.distinct import distinct_rows, even_visits
from .._data.samples import Samples
from .._memory import require_memory
from .._optimize.epochs import Cycles, run_epochs
from .._optimize.result import Result, Status
from .._task.task import Monitor, Task, Trained, watching
from .._threads import one_blas_thread
from .._typing import Array
from .aliases import without_aliases
from .auto import plan
from .collapse import against_collapse
from .constants import needs_intercept, require_shared_bounds
from .elastic_net import ElasticNet, needs_elastic_net
from .model import LinearModel
from .penalty import Penalty
from .precision import through_float32, weights_dtype
from .problem import Problem, standardising
from .run import Run, run_all
from .solvers.stochastic.sgd import ProximalSGD, Together, Visits
from .stages import stage
from .thresholds import TwoClassForm
from .used_columns import UsedColumns, WideningMonitor

TOL, SGD_TOL = 1e-4, 5e-3
ESTIMATED_TOL = 1e-12  # with no proof and no Hessian, only going this far gives a weight 4 digits
MAX_ITER, START_ITER = 10_000, 50
SGD_VISITS = 2**17  # in the first cycle, within 2 to 50 epochs


@dataclass(frozen=True)
class LinearTask(Task):
    """Minimise the weighted loss + l2 / 2 * |W|^2 + l1 * |W|_1, with W in the units of X.

    A strength is one number, or one for each output. None stands for a solver's own default.
    """

    l2: Array | float
    l1: Array | float
    factors: Array | float  # of both strengths, for each column
    bounds: tuple[Array, Array] | None  # of each column's weights, in the units of X and y
    fit_intercept: bool
    solver: str
    tol: float | None
    max_iter: int | None
    learning_rate: float | None

    @property
    def stochastic(self) -> bool:
        return self.solver == "sgd" or self.stream is not None

    def used_columns(self) -> UsedColumns | None:
        """Those to train on, unless that is all. A bound may hold an empty column's weight away
        from zero."""
        return None if self.bounds else UsedColumns.of(self)

    def on(self, columns: UsedColumns) -> LinearTask:
        factors = np.broadcast_to(self.factors, columns.width)[columns.used]
        return replace(columns.narrow_task(self), factors=factors)


class Part(NamedTuple):
    """Some outputs that have one loss and one penalty, once each is free of its units."""

    outputs: Array
    problem: Problem


def train_linear(task: LinearTask, monitor: Monitor | None) -> Trained:
    if columns := task.used_columns():
        trained = _train(task.on(columns), monitor and WideningMonitor(monitor, columns))
        return columns.widen_result(trained)
    return _train(task, monitor)


def _train(task: LinearTask, monitor: Monitor | None) -> Trained:
    if task.ordered:
        form = TwoClassForm(task)
        trained = _train(form.narrow_task(task), monitor and WideningMonitor(monitor, form))
        return form.widen_result(trained)
    with resources_for(task):
        return (_stochastic if task.stochastic else _exact)(task, parts_of(task), monitor)


def resources_for(task: LinearTask) -> AbstractContextManager[None]:
    """Check that there is memory for the task, and return a context with the threads it wants."""
    d, k = task.data.shape[1], task.n_outputs
    require_memory(
        8.0 * (5 if task.stochastic or task.solver in ("sdca", "cd") else 32) * k * d,
        f"Training {k:,} x {d:,} weights with solver={task.solver!r}",
        "Use fewer features or classes.",
    )
    return one_blas_thread()


def parts_of(task: LinearTask, whole: Problem | None = None) -> list[Part]:
    """They share the design of `whole`, a problem on the same X, if that is given."""
    calculus, k, d = task.calculus, task.n_outputs, task.data.shape[1]

    def penalty(l2: float, l1: float, unit: float) -> Penalty:
        bounds = task.bounds and (task.bounds[0] / unit, task.bounds[1] / unit)
        l2s, l1s = np.full(d, l2 * task.factors), np.full(d, l1 * task.factors)
        l2s += (l2 + l1) * task.factors * against_collapse(task)
        return ElasticNet(l2s, l1s if l1 and l1s.any() else None, bounds)

    l2, l1 = np.asarray(task.l2), np.asarray(task.l1)
    units = _units_of_bounds(task)
    weakest = penalty(l2.min(), l1.min(), units.min())
    if task.bounds and np.isfinite(task.bounds).any() and not weakest.bounded.any():
        raise ValueError(f"{type(weakest).__name__} takes no lower_bounds or upper_bounds.")
    first = calculus.parts[0] if isinstance(calculus, PerOutput) else calculus
    assert isinstance(first, ExactCalculus)
    if whole is None:
        model = standardising(task.columns, task.fit_intercept, weakest)
        if calculus.n_constants:  # they are intercepts, even where the scores have none
            model = replace(model, constant=1.0)
        whole = Problem.of(task.data, first, k, model, task.columns, weakest)
        whole = whole if task.stochastic else without_aliases(whole)
    else:
        whole = replace(whole, data=task.data, n_outputs=k, calculus=first, raw_penalty=weakest)
    if first is calculus and not (l2.ndim or l1.ndim or units.ndim):
        return [Part(np.arange(k), whole)]
    losses = calculus.parts if isinstance(calculus, PerOutput) else [first] * k
    strengths = zip(*np.broadcast_arrays(l2, l1, units, np.empty(k))[:3])
    return [
        Part(own := np.array([j]), whole.outputs(own).with_terms(loss, penalty(*strength)))
        for j, (loss, strength) in enumerate(zip(losses, strengths))
    ]


def _units_of_bounds(task: LinearTask) -> Array:
    """Each output's unit, or one for all. Coupled outputs share their bounds in a solver."""
    units, calculus = np.asarray(task.units.target_scale if task.bounds else 1.0), task.calculus
    if not (task.bounds and units.ndim and calculus.coupled):
        return units
    require_shared_bounds(calculus, task.n_outputs, *task.bounds)
    return units[0]


def _start(task: LinearTask, model: LinearModel) -> Array:
    sizes = task.data.shape[1], task.n_outputs
    if task.start is None:
        return np.zeros((sizes[1], sizes[0] + 1))
    if task.stream is None:
        return model.load(task.start.layers(sizes))
    return task.start.parameters(model, sizes)


def _exact(task: LinearTask, parts: list[Part], monitor: Monitor | None) -> Trained:
    if task.solver == "sdca" and task.start:
        raise ValueError("solver='sdca' needs warm_start=False. Use solver='lbfgs' or 'auto'.")
    usual = TOL if task.calculus.convex or task.calculus.knows_hessian else ESTIMATED_TOL
    model, tol = parts[0].problem.model, usual if task.tol is None else task.tol
    start, max_iter = _start(task, model), task.max_iter or MAX_ITER
    follows_start = bool(monitor and monitor.stops_early) or bool(task.start and task.max_iter)
    if task.start is None and isinstance(easier := task.calculus.for_start(), ExactCalculus):
        problem = replace(parts[0].problem, calculus=easier)
        first = Run(problem, [stage("lbfgs", problem)], start, TOL, min(max_iter, START_ITER))
        first.finish()
        start = first.params()
    runs = [
        Run(
            problem,
            plan(problem, task.solver, tol, task.seed, follows_start),
            start[outputs],
            tol,
            max_iter,
            finishes=task.tol is None,
        )
        for outputs, problem in parts
    ]

    def params() -> Array:
        return np.concatenate([run.params() for run in runs])

    watch = watching(monitor, model)
    if monitor:
        monitor.begin(runs[0].name, max_iter)
    run_all(runs, partial(watch, params) if watch else None)
    return trained_by(task, parts, runs)


def trained_by(task: LinearTask, parts: list[Part], runs: list[Run]) -> Trained:
    """The result of the parts' runs, which have ended."""
    model, params = parts[0].problem.model, np.concatenate([run.params() for run in runs])
    n_iter = max(len(run.curve) for run in runs)
    padded = [run.curve + run.curve[-1:] * (n_iter - len(run.curve)) for run in runs]
    curve = task.units.totals(np.concatenate(padded, axis=1)).tolist()
    worst = next((run for run in runs if run.status is not Status.CONVERGED), runs[0])
    assert worst.status is not None
    result = Result(params, worst.status, curve)
    dtype, gaps = weights_dtype(task, model, params, task.bounds), [run.gap for run in runs]
    if dtype == np.float32:
        rounded = model.load(through_float32(task, model.export(params), task.bounds))
        raised = [run.gap + _rise(run, rounded[part.outputs]) for run, part in zip(runs, parts)]
        if all((gap <= run.allowed)[run.proved].all() for gap, run in zip(raised, runs)):
            gaps = raised
        else:
            dtype = np.dtype(float)
    gap = task.units.total(np.concatenate(gaps))
    proof = gap if task.calculus.convex and math.isfinite(gap) else None
    trained = Trained.of(result, model, dtype, worst.name, dual_gap=proof)
    if proof is None or not isinstance(task.data, Samples):
        return trained
    duals = runs[0].duals if len(runs) == 1 else np.hstack([run.duals for run in runs])
    return replace(trained, duals=duals)


def _rise(run: Run, params: Array) -> Array:
    """How much higher each block's objective is at these parameters than at the run's."""
    return np.maximum(run.problem.value(params) - run.objective, 0)


def _stochastic(task: LinearTask, parts: list[Part], monitor: Monitor | None) -> Trained:
    samples, stream, model = task.data, task.stream, parts[0].problem.model
    assert isinstance(samples, Samples)
    if reason := needs_elastic_net(parts[0].problem.penalty) or needs_intercept(task.calculus):
        raise ValueError(f"solver='sgd' cannot fit this model: {reason}. Use solver='auto'.")
    rate, start = task.learning_rate or 1.0, _start(task, model)
    if stream is None:
        visits = Visits(*even_visits(*distinct_rows(samples)), task.seed, rate)
        first = min(max(math.ceil(SGD_VISITS / len(visits.rows)), 2), 50)
        tol, max_iter = SGD_TOL if task.tol is None else task.tol, task.max_iter or 256 * first
    else:
        rows = samples.weights.nonzero()[0]
        # A batch's weights count against those of the whole stream.
        batch_share = (task.weight - stream.weight) / task.weight
        weights = samples.weights[rows] * (batch_share * (stream.n_rows + len(rows)))
        visits = Visits(rows, weights, task.seed, rate, stream.n_steps)
        first, tol, max_iter = 1, 0.0, 1
    steppers = [ProximalSGD(problem, start[outputs], visits) for outputs, problem in parts]
    together = Together(steppers, task.units.total)
    if monitor:
        monitor.begin("sgd", max_iter)
    result = run_epochs(together, Cycles(first, 2), tol, max_iter, watching(monitor, model))
    params = np.concatenate(
        [each.pruned(result.params[own], tol) for each, (own, _) in zip(steppers, parts)]
    )
    dtype = weights_dtype(task, model, params, task.bounds)
    return Trained.of(replace(result, params=params), model, dtype, "sgd")
