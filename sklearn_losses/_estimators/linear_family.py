"""What makes an estimator linear: its penalty, and the choice and set-up of its solver."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .._data.matrix import Sparse
from .._data.moments import Scaler
from .._data.samples import Samples
from .._models.linear import Layers, LinearModel
from .._objective.batch import LinearObjective
from .._objective.penalty import Penalty
from .._objective.preconditioner import affordable
from .._objective.shards import LinearShard
from .._runtime import require_memory
from .._solvers.coordinates import descend
from .._solvers.epochs import Cycles, run_epochs
from .._solvers.lbfgs import minimise
from .._solvers.result import Monitor, Result, Status
from .._solvers.rows import RowProblem
from .._solvers.sdca import DualAscent
from .._solvers.sgd import ProximalSGD
from .._typing import Array
from . import parameters
from .base import Plan
from .supervised import SupervisedEstimator, Task

TOL = 1e-4
SGD_TOL = 5e-3
# SGD's best first rate, measured on tables and text, is near RATE / (slope * sqrt(length * rows)).
RATE = 3.0
MOBILITY = 0.1  # of the bias under SDCA, beside a typical row's squared length
STREAM_SHARE = 0.35  # of that rate, for a stream, where it never falls to zero
# A column's scale counts this many times alpha, which is what the Hessian's diagonal holds beside
# the variance, for a typical curvature of the loss.
PENALTY_SHARE = 4.0


class LinearFamily(SupervisedEstimator):
    _rules: ClassVar = parameters.RULES | {
        "solver": parameters.one_of(["auto", "lbfgs", "sgd", "sdca", "cd"])
    }
    _linear = True
    fit_intercept: bool
    l1_ratio: float
    coef_: Array
    intercept_: Any

    def _layers(self) -> Layers:
        coef, intercept = self.coef_, self.intercept_
        return [(coef, intercept) if coef.ndim == 2 else (coef[None], np.array([intercept]))]

    def _attributes(self, layers: Layers) -> dict[str, Any]:
        coef, intercept = layers[0]
        if getattr(self, "_vector_target", False):
            return {"coef_": coef[0], "intercept_": intercept[0]}
        return {"coef_": coef, "intercept_": intercept}

    def _plan(self, task: Task) -> Plan:
        unit, height, ratio = task.calculus.unit, task.calculus.height, self.l1_ratio
        if not isinstance(self.alpha, str):
            self.alpha_ = float(self.alpha)
        elif hasattr(self, "classes_"):
            self.alpha_ = 1 / task.weight
        else:  # the penalty then grows with y's unit as the loss does
            self.alpha_ = height / unit ** (2 - ratio) / task.weight
        l2, l1 = (
            self.alpha_ * (1 - ratio) * (unit / height) * unit,
            self.alpha_ * ratio * (unit / height),
        )

        k, d = task.n_outputs, task.data.shape[1]
        self.solver_ = self._choose_solver(task, l2, l1)
        copies = 32 if self.solver_ == "lbfgs" else 5
        require_memory(
            8.0 * copies * k * d,
            f"Training {k:,} x {d:,} weights with solver={self.solver_!r}",
            "Use fewer features or classes.",
        )
        model, solve, max_iter = getattr(self, f"_{self.solver_}")(task, l2, l1)
        return Plan(model, solve, max_iter, task.data.dtype, task.offset, unit, height)

    def _choose_solver(self, task: Task, l2: float, l1: float) -> str:
        data, calculus = task.data, task.calculus
        if not isinstance(data, Samples):
            return "lbfgs"
        if task.stream is not None:
            return "sgd"
        dual = calculus.convex and l2 > 0 and not l1
        if self.solver == "sdca" and not (dual and not task.resumed):
            raise ValueError(
                "solver='sdca' needs alpha > 0, l1_ratio=0, warm_start=False, and a convex margin "
                "or residual loss, cross-entropy or the multi-class hinge. Use solver='lbfgs' or "
                "'auto'."
            )
        if self.solver == "cd" and not (l1 or l2):
            raise ValueError("solver='cd' needs alpha > 0. Use solver='lbfgs' or 'auto'.")
        if self.solver != "auto":
            return self.solver
        d, sparse = data.shape[1], data.matrix.sparse
        if l1 and d > (200 if sparse else 1000):
            return "cd"
        if not dual or self.early_stopping or (task.resumed and self.max_iter):
            return "lbfgs"
        # Rows that are fewer than the columns overlap little, which suits a step for each row.
        wide = d > 100 and data.shape[0] <= 4 * d  # else not worth counting the distinct ones
        if calculus.goes_flat and wide and len(task.distinct[0]) <= d:
            return "sdca"
        if not (sparse and d > 1000 and data.matrix.stored > 2**15):
            return "sdca" if self._few_support_rows(task, data, l2) else "lbfgs"
        # SDCA needs about as many epochs as one row's step can move its own score. They are short
        # where most rows have no slope, which is also where L-BFGS most needs a Hessian.
        task.moments = moments = self._moments(data)
        reach = (moments.variance + moments.mean**2).sum() / (data.shape[0] * l2)
        if not calculus.goes_flat:
            return "sdca" if reach < 12 else "lbfgs"
        return "sdca" if reach < 300 or not affordable(task.n_outputs, d + 1) else "lbfgs"

    def _few_support_rows(self, task: Task, data: Samples, l2: float) -> bool:
        """Whether a kink that couples the classes is likely to hold few rows, for the many weights.

        L-BFGS then needs many large Hessians, while SDCA's epochs are short.
        """
        size = task.n_outputs * (data.shape[1] + 1)
        if not (task.calculus.coupled and task.calculus.kinked and size > 300):
            return False
        task.moments, n = self._moments(data), len(task.distinct[0])
        reach = task.moments.variance.sum() / (n * l2)
        return reach < 5000 and (n < 5 * size or not affordable(1, size))

    def _limits(self) -> tuple[float, int]:
        return TOL if self.tol is None else self.tol, self.max_iter or 10_000

    def _model(self, task: Task, l2: float, l1: float) -> tuple[LinearModel, Penalty, Array]:
        """The model on standardised columns, its penalty, and the parameters to start from."""
        task.moments = task.moments or self._moments(task.data)
        scaler = Scaler.standardising(
            task.moments, self.fit_intercept, PENALTY_SHARE * (l2 + l1 * l1)
        )
        model = LinearModel(scaler, task.n_outputs, float(self.fit_intercept))
        factor = model.penalty_factor()
        penalty = Penalty(l2 * factor * factor, l1 * factor if l1 else None)
        return model, penalty, self._resume(model, task) if task.resumed else np.zeros(model.shape)

    def _lbfgs(self, task: Task, l2: float, l1: float) -> tuple[LinearModel, Any, int]:
        model, penalty, start = self._model(task, l2, l1)
        assert task.moments is not None
        objective = LinearObjective(task.data, task.calculus, model, task.moments, penalty, start)
        tol, max_iter = self._limits()
        return model, partial(minimise, objective, tol, max_iter), max_iter

    def _cd(self, task: Task, l2: float, l1: float) -> tuple[LinearModel, Any, int]:
        model, penalty, start = self._model(task, l2, l1)
        shard = task.data.attach(LinearShard, task.calculus, model)
        patience = 1000 if task.calculus.kinked else 100
        solve = partial(descend, shard, penalty, start)
        return self._backed_by_lbfgs(task, l2, l1, model, solve, patience)

    def _sgd(self, task: Task, l2: float, l1: float) -> tuple[LinearModel, Any, int]:
        from .._data.distinct import even_visits

        samples, stream = task.data, task.stream
        assert isinstance(samples, Samples)
        model, penalty, start = self._model(task, l2, l1)
        assert task.moments is not None
        moments, factor = task.moments, model.scaler.factor
        squares = moments.variance if self.fit_intercept else moments.variance + moments.mean**2
        length = float(squares * factor @ factor) + model.constant or 1.0  # of a row, squared
        rate = 1.0 if isinstance(self.learning_rate_init, str) else self.learning_rate_init
        rate *= RATE / (task.calculus.typical_slope * length)
        if stream is None:
            rows, weights = even_visits(*task.distinct)
            first = min(max(math.ceil(2**17 / len(rows)), 2), 50)
            tol, max_iter = SGD_TOL if self.tol is None else self.tol, self.max_iter or 256 * first
            rate, clock = rate * math.sqrt(length / (length + len(rows))), None
        else:
            rows = samples.weights.nonzero()[0]
            # A batch's weights count against those of the whole stream.
            batch_share = (task.weight - stream["weight"]) / task.weight
            weights = samples.weights[rows] * (batch_share * (stream["rows"] + len(rows)))
            first, tol, max_iter = 1, 0.0, 1
            rate, clock = rate * STREAM_SHARE, (stream["steps"], length)
        problem = RowProblem(samples, rows, weights, task.calculus, model, penalty)
        stepper = ProximalSGD(problem, start, rate, task.seed, clock)
        return model, partial(run_epochs, stepper, Cycles(first, 2), tol, max_iter), max_iter

    def _sdca(self, task: Task, l2: float, l1: float) -> tuple[LinearModel, Any, int]:
        samples, d = task.data, task.data.shape[1]
        assert isinstance(samples, Samples)
        task.moments = moments = task.moments or self._moments(samples)
        centre, constant = Scaler.standardising(moments, self.fit_intercept).coarse().centre, None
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
        if matrix.sparse and not self.fit_intercept and np.abs(levels).max() ** 2 > mobility:
            constant = (column := int(np.abs(levels).argmax())), float(levels[column])
        scaler = Scaler(centre, np.ones(d))
        model = LinearModel(scaler, task.n_outputs, self.fit_intercept * math.sqrt(mobility))
        penalty = Penalty(l2 * model.penalty_factor())
        problem = RowProblem(samples, rows, weights / weights.mean(), task.calculus, model, penalty)
        solve = partial(
            run_epochs, DualAscent(problem, l2, task.seed, mobility, constant), Cycles(1, 1)
        )
        return self._backed_by_lbfgs(task, l2, l1, model, solve, 300)

    def _backed_by_lbfgs(
        self, task: Task, l2: float, l1: float, model: LinearModel, begin: Any, patience: int
    ) -> tuple[LinearModel, Any, int]:
        """Under "auto", L-BFGS goes on where `begin` has not converged in `patience` iterations."""
        tol, max_iter = self._limits()
        if self.solver != "auto" or not tol or max_iter <= patience:
            return model, partial(begin, tol, max_iter), max_iter

        def solve(monitor: Monitor | None) -> Result:
            first = begin(tol, patience, monitor)
            if first.status in (Status.CONVERGED, Status.STOPPED):
                return first
            self.solver_, task.resumed = "lbfgs", False
            scaled, penalty, _ = self._model(task, l2, l1)
            assert task.moments is not None
            start = scaled.load(model.export(first.params))
            objective = LinearObjective(
                task.data, task.calculus, scaled, task.moments, penalty, start
            )

            def unscaled(params: Array) -> Array:
                return model.load(scaled.export(params))

            watch = monitor and (lambda current: monitor(lambda: unscaled(current())))
            second = minimise(objective, tol, max_iter - len(first.curve), watch)
            return Result(unscaled(second.params), second.status, first.curve + second.curve)

        return model, solve, max_iter
