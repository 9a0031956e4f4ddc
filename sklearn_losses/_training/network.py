"""The choice and set-up of a network's solver: its rate, its epochs and the default alpha."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data.moments import Moments, Scaler, coarse
from .._data.samples import Samples
from .._models.network import Network, Passes
from .._objective.full_batch import NetworkShard
from .._objective.minibatch import TargetBatches
from .._runtime import require_memory
from .._solvers.epochs import Cycles, run_epochs
from .._solvers.lbfgs import minimise
from .._solvers.minibatch import MinibatchDescent
from .._solvers.result import Status
from .._typing import Array
from .stream import Optimiser, Stream
from .task import Monitor, Task, Trained, watching

TOL = 1e-2
LBFGS_MAX_ITER = 5000
BATCH = 200
SGD_RATE = 0.1
STEPS = 2000  # that a small data set gets, on top of the epochs that any gets
LEAST_EPOCHS, MOST_EPOCHS = 30, 500
STREAM_STEPS = 20_000  # a stream's rate falls as 1 / sqrt(1 + rows visited / this)


@dataclass(frozen=True)
class NetworkSettings:
    """A network's shape and how to train it. None stands for a default that suits the data."""

    hidden_sizes: tuple[int, ...]
    activation: str
    dropout: float
    solver: str  # "lbfgs", "sgd" or "adam"
    batch_size: int | None
    learning_rate: float | None
    tol: float
    max_iter: int | None

    def rate(self, adam_default: float) -> float:
        return self.learning_rate or (adam_default if self.solver == "adam" else SGD_RATE)


def choose_solver(asked: str, in_memory: bool) -> str:
    if asked != "auto":
        return asked
    return "adam" if in_memory else "lbfgs"


def default_alpha(task: Task) -> float:
    """Measured on tables: more inputs and a steeper loss want more. It stays below 1 / 40 of the
    loss's scale, so that four rows can still teach XOR."""
    n_features, slope = task.data.shape[1], task.calculus.typical_slope
    rows = min(max(0.7 * n_features, 1), 10) * max(round(slope, 1), 1)
    return rows / (float(coarse(task.weight)) + 40 * rows) * task.units.objective_scale


def train_network(
    task: Task, settings: NetworkSettings, alpha: float, monitor: Monitor | None
) -> Trained:
    """Minimise the weighted loss + alpha / 2 * |W|^2, with W on standardised inputs and outputs."""
    data, rng = task.data, np.random.default_rng(task.seed)
    alpha = float(coarse(alpha / task.units.objective_scale))
    if settings.solver == "lbfgs":
        network, start = _first_network(task, settings, min(BATCH, data.shape[0]), rng)
        shards = data.attach(partial(NetworkShard, task.calculus, network))
        evaluate = shards.summing(NetworkShard.evaluate)
        smooth = shards.summing(NetworkShard.smooth) if task.calculus.kinked else None
        return run_lbfgs(network, evaluate, smooth, start, alpha, settings, monitor)

    assert isinstance(data, Samples)
    rows, weights = _visits(data, streaming=task.stream is not None)
    size = min(settings.batch_size or BATCH, len(rows))
    network, start = _first_network(task, settings, size, rng)
    batches = TargetBatches(data, rows, weights, task.calculus, size)
    rate = settings.rate(min(0.01, 0.1 / math.sqrt(max(network.sizes[:-1]))))
    if task.stream is not None:
        small_batch = min(1, math.sqrt(len(rows) / batches.count / BATCH))
        rate *= small_batch / math.sqrt(1 + task.stream.n_steps / STREAM_STEPS)
    passes = Passes(network, data.matrix, settings.dropout)
    descent = MinibatchDescent(settings.solver, passes, batches, start, alpha, rate, rng)
    if task.stream is not None:
        return _run_once(descent, task.stream, settings.solver, monitor)
    epochs = min(LEAST_EPOCHS + STEPS // batches.count, MOST_EPOCHS)
    return run_descent(descent, epochs, settings, monitor)


def _visits(samples: Samples, streaming: bool) -> tuple[Array, Array]:
    """The rows of one epoch, and their weights, whose mean is 1."""
    from .._data.distinct import distinct_rows, even_visits

    if not streaming:
        return even_visits(*distinct_rows(samples))
    rows = samples.weights.nonzero()[0]
    return rows, samples.weights[rows] * len(rows)


def _first_network(
    task: Task, settings: NetworkSettings, batch: int, rng: np.random.Generator
) -> tuple[Network, Array]:
    """The network, and the parameters to start from."""
    network = build_network(settings, task.columns.typical, task.n_outputs, task.data.dtype, batch)
    start = task.start.parameters(network, network.sizes) if task.start else network.initial(rng)
    if not (first := network.layers(start)[0])[:-1].any():  # every column was constant so far
        first[:] = network.layers(network.initial(rng))[0]
    return network, start


def build_network(
    settings: NetworkSettings, moments: Moments, n_outputs: int, dtype: np.dtype, batch: int
) -> Network:
    """The network on standardised columns, if the solver can train it on `batch` rows at once."""
    lbfgs = settings.solver == "lbfgs"
    if settings.dropout and lbfgs:
        raise ValueError(
            "dropout needs solver='adam' or 'sgd': it would defeat L-BFGS's line search."
        )
    scaler = Scaler.standardising(moments, centred=True).coarse()
    sizes = len(scaler.factor), *settings.hidden_sizes, n_outputs
    network = Network(scaler, sizes, settings.activation, dtype)
    weights = network.bounds[-1] * (240 if lbfgs else 16 + 5 * dtype.itemsize)
    require_memory(
        weights + 4.0 * batch * sum(sizes[1:]) * dtype.itemsize,
        f"Training a network of sizes {sizes} on batches of {batch:,} rows",
        "Lower hidden_layer_sizes or batch_size.",
    )
    return network


def run_lbfgs(
    network: Network,
    evaluate: Callable[[Array], tuple[Array, Array]],
    smooth: Callable[[Array], object] | None,
    start: Array,
    alpha: float,
    settings: NetworkSettings,
    monitor: Monitor | None,
) -> Trained:
    l2, max_iter = alpha * network.penalty_factor(), settings.max_iter or LBFGS_MAX_ITER
    if monitor:
        monitor.begin("lbfgs", max_iter)
    result = minimise(
        evaluate, smooth, l2, start, settings.tol, max_iter, watching(monitor, network)
    )
    return Trained.of(result, network, network.dtype, "lbfgs")


def run_descent(
    descent: MinibatchDescent, epochs: int, settings: NetworkSettings, monitor: Monitor | None
) -> Trained:
    """One cycle of `epochs`; with a larger `max_iter`, longer ones while they still gain."""
    network, max_iter = descent.passes.network, settings.max_iter or epochs
    if monitor:
        monitor.begin(settings.solver, max_iter)
    cycles = Cycles(epochs, 2)
    result = run_epochs(descent, cycles, settings.tol, max_iter, watching(monitor, network))
    if result.status is Status.EXHAUSTED and max_iter >= epochs:
        result = replace(result, status=Status.CONVERGED)
    if settings.learning_rate and result.curve[-1] > 2 * abs(descent.initial):
        result = replace(result, status=Status.DIVERGED)
    return Trained.of(result, network, network.dtype, settings.solver)


def _run_once(
    descent: MinibatchDescent, stream: Stream, solver: str, monitor: Monitor | None
) -> Trained:
    """One pass over a stream's batch, with the optimiser as the last batch left it."""
    network = descent.passes.network
    if (old := stream.optimiser) and old.method == solver:
        descent.state, descent.steps = old.averages.astype(network.dtype), old.n_updates
    if monitor:
        monitor.begin(solver, 1)
    result = run_epochs(descent, Cycles(1, 1, falling=False), 0, 1, watching(monitor, network))
    optimiser = Optimiser(solver, descent.state, descent.steps)
    return Trained.of(result, network, network.dtype, solver, optimiser)
