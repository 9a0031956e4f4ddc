"""What makes an estimator an MLP: its layers, and the choice and set-up of its solver."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .._data.moments import Scaler, coarse
from .._data.samples import Samples
from .._models.linear import Layers
from .._models.network import Network, Passes
from .._objective.batch import Objective
from .._objective.minibatch import Batches, TargetBatches
from .._objective.penalty import Penalty
from .._objective.shards import NetworkShard
from .._runtime import require_memory
from .._solvers.epochs import Cycles, run_epochs
from .._solvers.lbfgs import minimise
from .._solvers.minibatch import MinibatchDescent
from .._solvers.result import Result, Status
from .._typing import Array
from . import parameters
from .base import LossEstimator, Plan
from .supervised import SupervisedEstimator, Task

TOL = 1e-2


class NetworkFamily(LossEstimator):
    _rules: ClassVar = parameters.RULES | {
        "solver": parameters.one_of(["auto", "lbfgs", "sgd", "adam"])
    }
    hidden_layer_sizes: Any
    activation: str
    batch_size: Any
    dropout: float
    coefs_: list[Array]
    intercepts_: list[Array]

    def _layers(self) -> Layers:
        return [(weights.T, intercept) for weights, intercept in zip(self.coefs_, self.intercepts_)]

    def _attributes(self, layers: Layers) -> dict[str, Any]:
        return {"coefs_": [w.T for w, _ in layers], "intercepts_": [b for _, b in layers]}

    def _network(self, scaler: Scaler, n_outputs: int, dtype: np.dtype, batch: int) -> Network:
        """The network that the parameters describe, if `solver_` can train it."""
        if self.dropout and self.solver_ == "lbfgs":
            raise ValueError(
                "dropout needs solver='adam' or 'sgd': it would defeat L-BFGS's line search."
            )
        hidden = map(int, parameters.layer_sizes(self.hidden_layer_sizes))
        network = Network(scaler, (len(scaler.factor), *hidden, n_outputs), self.activation, dtype)
        weights = network.bounds[-1] * (240 if self.solver_ == "lbfgs" else 16 + 5 * dtype.itemsize)
        require_memory(
            weights + 4.0 * batch * sum(network.sizes[1:]) * dtype.itemsize,
            f"Training a network of sizes {network.sizes} on batches of {batch:,} rows",
            "Lower hidden_layer_sizes or batch_size.",
        )
        self.activation_ = self.activation
        return network

    def _lbfgs_plan(
        self, network: Network, shard: Any, start: Array, alpha: float, kinked: bool
    ) -> Plan:
        objective = Objective(
            shard, Penalty(alpha * network.penalty_factor()), start[None].astype(float), kinked
        )
        tol, max_iter = TOL if self.tol is None else self.tol, self.max_iter or 5000
        return Plan(network, partial(minimise, objective, tol, max_iter), max_iter, network.dtype)

    def _descent(
        self, passes: Passes, batches: Batches, start: Array, alpha: float, rng: np.random.Generator
    ) -> MinibatchDescent:
        rate = self.learning_rate_init
        if isinstance(rate, str):
            rate = self._adam_rate(passes.network) if self.solver_ == "adam" else 0.1
        return MinibatchDescent(self.solver_, passes, batches, start, alpha, rate, rng)

    def _adam_rate(self, network: Network) -> float:
        return min(0.01, 0.1 / math.sqrt(max(network.sizes[:-1])))

    def _epochs_plan(self, stepper: MinibatchDescent, epochs: int) -> Plan:
        """One cycle of `epochs`; with a larger `max_iter`, longer ones while they still gain."""
        tol, max_iter = TOL if self.tol is None else self.tol, self.max_iter or epochs

        def solve(monitor: Any) -> Result:
            result = run_epochs(stepper, Cycles(epochs, 2), tol, max_iter, monitor)
            if result.status is Status.EXHAUSTED and max_iter >= epochs:
                result.status = Status.CONVERGED
            if self.learning_rate_init != "auto" and result.curve[-1] > 2 * abs(stepper.initial):
                result.status = Status.DIVERGED
            return result

        return Plan(stepper.passes.network, solve, max_iter, stepper.params.dtype)


class SupervisedNetwork(NetworkFamily, SupervisedEstimator):
    def _plan(self, task: Task) -> Plan:
        from .._data.distinct import even_visits

        data, stream, calculus = task.data, task.stream, task.calculus
        task.moments = task.moments or self._moments(data)
        auto = _default_alpha(task.weight, data.shape[1], calculus.typical_slope) * calculus.height
        self.alpha_ = auto if isinstance(self.alpha, str) else float(self.alpha)
        alpha = float(coarse(self.alpha_ / calculus.height))

        self.solver_, rows, weights = "lbfgs", np.arange(0), np.ones(0)
        if isinstance(data, Samples):
            if stream is None:
                rows, weights = even_visits(*task.distinct)
            else:
                rows = data.weights.nonzero()[0]
                weights = data.weights[rows] * len(rows)
            self.solver_ = "adam" if self.solver == "auto" else self.solver
        batch = min(200 if isinstance(self.batch_size, str) else self.batch_size, len(rows))
        scaler = Scaler.standardising(task.moments, centred=True).coarse()
        network = self._network(scaler, task.n_outputs, data.dtype, batch)
        rng = np.random.default_rng(task.seed)
        start = self._resume(network, task) if task.resumed else network.initial(rng)
        if not (first := network.layers(start)[0])[:-1].any():  # every column was constant so far
            first[:] = network.layers(network.initial(rng))[0]

        if self.solver_ == "lbfgs":
            shard = data.attach(NetworkShard, calculus, network)
            plan = self._lbfgs_plan(network, shard, start, alpha, calculus.kinked)
        else:
            assert isinstance(data, Samples)
            batches = TargetBatches(data, rows, weights, calculus, batch)
            stepper = self._descent(
                Passes(network, data.matrix, self.dropout), batches, start, alpha, rng
            )
            if stream is None:
                plan = self._epochs_plan(stepper, min(30 + 2000 // batches.count, 500))
            else:
                plan = self._stream_plan(stepper, stream)
        plan.offset, plan.unit, plan.height = task.offset, calculus.unit, calculus.height
        return plan

    def _stream_plan(self, stepper: MinibatchDescent, stream: dict[str, Any]) -> Plan:
        """One pass, at a rate that falls with the rows seen so far."""
        if stream.get("method") == self.solver_:
            stepper.state, stepper.steps = (
                stream["state"].astype(stepper.params.dtype),
                stream["updates"],
            )
        size = len(stepper.batches.rows) / stepper.batches.count  # type: ignore[attr-defined]
        stepper.rate *= min(1, math.sqrt(size / 200)) / math.sqrt(1 + stream["steps"] / 20_000)

        def solve(monitor: Any) -> Result:
            return run_epochs(stepper, Cycles(1, 1, falling=False), 0, 1, monitor)

        def state() -> dict[str, Any]:
            return {"method": self.solver_, "state": stepper.state, "updates": stepper.steps}

        return Plan(stepper.passes.network, solve, 1, stepper.params.dtype, state=state)


def _default_alpha(weight: float, n_features: int, slope: float) -> float:
    """Measured on tables: more inputs and a steeper loss want more. It stays below 1 / 40, so that
    four rows can still teach XOR."""
    rows = min(max(0.7 * n_features, 1), 10) * max(round(slope, 1), 1)
    return rows / (float(coarse(weight)) + 40 * rows)
