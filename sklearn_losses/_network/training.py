"""The choice and set-up of a network's solver: its rate, its epochs and the default alpha."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data.matrix import Dense
from .._data.moments import Moments, Scaler, coarse
from .._data.samples import Samples
from .._memory import require_memory
from .._optimize.epochs import Cycles, run_epochs
from .._optimize.result import Status
from .._task.predictor import Predictor
from .._task.stream import OLD_ROWS, Optimiser, Stream
from .._task.task import Monitor, Task, Trained, WarmStart, watching
from .._typing import Array
from .batches import TargetBatches
from .descent import MinibatchDescent
from .full_batch import NetworkShard
from .input_scale import input_scaler, nonzero_weights, without_leverage
from .lbfgs import minimise
from .model import Network, Passes
from .ordered import for_task
from .tuning import TunedDescent

TOL = 1e-2
LBFGS_MAX_ITER = 5000
BATCH = 200
SGD_RATE = 0.1
STEPS = 2000  # that a small data set gets, on top of the epochs that any gets
LEAST_EPOCHS, MOST_EPOCHS = 30, 500
STREAM_STEPS = 20_000  # a stream's rate falls as 1 / sqrt(1 + rows visited / this)
FIT_RATE = 1.5  # Adam's first rate in `fit`, which lowers it to zero, over that in a stream
WARM_MEMORY = 30  # a warm fit gets the full rate unless earlier ones took this many times its steps
HELD_OUT = 0.2  # share of the rows that tune alpha: fewer are noisier, and more are missed
LEAST_HELD_OUT = 50  # distinct rows. Fewer tell less than `default_alpha` does
LEAST_TUNING_EPOCHS = 10  # fewer leave no time to tune alpha and then learn the held-out rows
LARGEST_OFFSET = 100  # in standard deviations: beside it, float32 keeps five digits of a column
LARGEST_SPREAD = 1e12  # of a scaled column with wild cells: float32 must hold their squares
LEAST_MOVE = 0.1  # of the first parameters' length. A sound rate moves them by about all of it
CONSTANT_SPREAD = 0.01  # of scores, in log-odds, margins or the targets' scale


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
    auto_alpha: bool
    warm_start: bool

    def rate(self, adam_default: float) -> float:
        return self.learning_rate or (adam_default if self.solver == "adam" else SGD_RATE)


def choose_solver(asked: str, in_memory: bool) -> str:
    if asked != "auto":
        return asked
    return "adam" if in_memory else "lbfgs"


def default_alpha(task: Task) -> float:
    """Measured on tables: more inputs and a steeper loss want more. It stays below 1 / 40 of the
    loss's scale, so that four rows can still teach XOR. `TunedDescent` starts from it."""
    n_features, slope = task.data.shape[1], task.calculus.typical_slope
    rows = min(max(0.7 * n_features, 1), 10) * max(round(slope, 1), 1)
    return rows / (float(coarse(task.weight)) + 40 * rows) * task.units.objective_scale


def train_network(
    task: Task, settings: NetworkSettings, alpha: float, monitor: Monitor | None
) -> Trained:
    """Minimise the weighted loss + alpha / 2 * |W|^2, with W on scaled inputs and outputs."""
    before = task.start.stream if task.start else None
    inherited = before.alpha_factor if before and settings.auto_alpha else 1.0
    alpha = float(coarse(inherited * alpha / task.units.objective_scale))
    nonzero = _nonzero_shares(task, before)
    scaler = input_scaler(task.columns.typical, nonzero)
    task = replace(task, data=without_leverage(task, scaler), calculus=task.calculus.for_network())
    train = _train_on_all_rows if settings.solver == "lbfgs" else _train_on_batches
    trained = train(task, settings, scaler, alpha, monitor)
    judged = settings.tol and trained.status is Status.CONVERGED and task.stream is None
    if judged and _ignores_x(task, trained, settings):
        trained = replace(trained, status=Status.CONSTANT)
    assert trained.scaling
    return replace(
        trained,
        dtype=task.data.dtype,
        scaling=replace(trained.scaling, nonzero=nonzero),
        alpha_factor=inherited * trained.alpha_factor,
    )


def _nonzero_shares(task: Task, before: Stream | None) -> Array | None:
    """Each column's share of cells that are not zero, over a stream's earlier batches too."""
    old = before.scaling.nonzero if before and before.scaling else None
    if before and old is None:
        return None  # a model of format 1 goes on with the scale that it was trained on
    shares = task.data.total(nonzero_weights)
    if task.stream is None or old is None:
        return shares
    old_weight, new_weight = OLD_ROWS * task.stream.weight, task.weight - task.stream.weight
    return old + new_weight / (old_weight + new_weight) * (shares - old)


def _ignores_x(task: Task, trained: Trained, settings: NetworkSettings) -> bool:
    """Whether the scores are all but constant, although X and the targets are not."""
    scores, targets = task.data.total(_spreads, Predictor(trained.layers, settings.activation))
    varied = targets.variance.any() and task.columns.typical.variance.any()
    return bool(varied and scores.variance.max() < CONSTANT_SPREAD**2)


def _spreads(samples: Samples, predictor: Predictor) -> tuple[Moments, Moments]:
    scores = predictor.scores(samples.matrix.X)
    targets = samples.targets.reshape(len(scores), -1)
    return Dense(scores).moments(samples.weights), Dense(targets).moments(samples.weights)


def _train_on_all_rows(
    task: Task, settings: NetworkSettings, scaler: Scaler, alpha: float, monitor: Monitor | None
) -> Trained:
    data, rng = task.data, np.random.default_rng(task.seed)
    network = build_network(settings, scaler, task.n_outputs, data.dtype, min(BATCH, data.shape[0]))
    network = for_task(network, task)
    start = _first_parameters(task, network, rng)
    shards = data.attach(partial(NetworkShard, task.calculus, network))
    evaluate = shards.summing(NetworkShard.evaluate)
    smooth = shards.summing(NetworkShard.smooth) if task.calculus.kinked else None
    return run_lbfgs(network, evaluate, smooth, start, alpha, settings, monitor)


def _train_on_batches(
    task: Task, settings: NetworkSettings, scaler: Scaler, alpha: float, monitor: Monitor | None
) -> Trained:
    data, stream = task.data, task.stream
    assert isinstance(data, Samples)
    rows, weights = _visits(data, streaming=stream is not None)
    size = min(settings.batch_size or BATCH, len(rows))
    batches = TargetBatches(data, rows, weights, task.calculus, size)
    dtype = np.dtype(np.float32) if _float32_serves(task, settings, scaler) else data.dtype
    network = for_task(build_network(settings, scaler, task.n_outputs, dtype, size), task)
    rng = np.random.default_rng(task.seed)
    start = _first_parameters(task, network, rng)
    rate = min(0.01, 0.1 / math.sqrt(max(network.sizes[:-1])))
    rate = settings.rate(rate if stream else FIT_RATE * rate)
    if stream is not None:
        small_batch = min(1, math.sqrt(len(rows) / batches.count / BATCH))
        rate *= small_batch / math.sqrt(1 + stream.n_steps / STREAM_STEPS)
    passes = Passes(network, data.matrix, settings.dropout)
    descent = MinibatchDescent(settings.solver, passes, batches, start, alpha, rate, rng)
    if stream is not None:
        return _run_once(descent, stream, settings.solver, monitor)

    epochs = min(LEAST_EPOCHS + STEPS // batches.count, MOST_EPOCHS)
    tunable = (
        settings.auto_alpha
        and task.start is None  # a fitted network has seen the rows that would be held out
        and (settings.max_iter or epochs) >= LEAST_TUNING_EPOCHS
        and not (monitor and monitor.stops_early)
    )
    tuned = _tuned_descent(descent, task, rows, weights, size) if tunable else None
    return run_descent(descent, epochs, settings, task.start, monitor, tuned)


def _float32_serves(task: Task, settings: NetworkSettings, scaler: Scaler) -> bool:
    """Adam's noise is far above float32's rounding, and float32's products take half the time."""
    assert isinstance(task.data, Samples)
    if settings.solver != "adam" or task.stream is not None:  # one pass is too short to gain
        return False
    if (np.sqrt(task.columns.overall.variance) * scaler.factor).max() > LARGEST_SPREAD:
        return False
    # Dense rows are centred before they are rounded. Sparse ones are centred in the products.
    offset = np.abs(scaler.centre * scaler.factor).max()
    return not task.data.matrix.sparse or bool(offset < LARGEST_OFFSET)


def _tuned_descent(
    descent: MinibatchDescent, task: Task, rows: Array, weights: Array, size: int
) -> TunedDescent | None:
    """The descent with some of `rows` held out to tune alpha on, if there are enough."""
    from .._data.distinct import hold_out

    data = task.data
    assert isinstance(data, Samples)
    # Rows with equal features stay together, or training would see the other labels of a row.
    nothing = np.zeros(data.shape[0], np.intp)
    held = hold_out(replace(data, targets=nothing, offset=None), nothing, HELD_OUT, task.seed)[rows]
    if len(np.unique(rows[held])) < LEAST_HELD_OUT or held.all():
        return None
    kept, held_out = (
        TargetBatches(data, rows[part], weights[part] / weights[part].mean(), task.calculus, size)
        for part in (~held, held)
    )
    passes = Passes(descent.passes.network, data.matrix, descent.passes.dropout)
    return TunedDescent(descent, kept, held_out, passes)


def _visits(samples: Samples, streaming: bool) -> tuple[Array, Array]:
    """The rows of one epoch, and their weights, whose mean is 1."""
    from .._data.distinct import distinct_rows, even_visits

    if not streaming:
        return even_visits(*distinct_rows(samples))
    rows = samples.weights.nonzero()[0]
    return rows, samples.weights[rows] * len(rows)


def _first_parameters(task: Task, network: Network, rng: np.random.Generator) -> Array:
    start = (
        task.start.parameters(network, network.sizes, network=True)
        if task.start
        else network.initial(rng)
    )
    if not (first := network.layers(start)[0])[:-1].any():  # every column was constant so far
        first[:] = network.layers(network.initial(rng))[0]
    return start


def build_network(
    settings: NetworkSettings, scaler: Scaler, n_outputs: int, dtype: np.dtype, batch: int
) -> Network:
    """The network on scaled columns, if the solver can train it on `batch` rows at once."""
    lbfgs = settings.solver == "lbfgs"
    if settings.dropout and lbfgs:
        raise ValueError(
            "dropout needs solver='adam' or 'sgd': it would defeat L-BFGS's line search."
        )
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
    watch = watching(monitor, network)
    result = minimise(evaluate, smooth, l2, start, settings.tol, max_iter, watch)
    return Trained.of(result, network, network.dtype, "lbfgs")


def run_descent(
    descent: MinibatchDescent,
    epochs: int,
    settings: NetworkSettings,
    warm: WarmStart | None,
    monitor: Monitor | None,
    tuned: TunedDescent | None = None,
) -> Trained:
    """One cycle of `epochs`; with a larger `max_iter`, longer ones while they still gain."""
    network, max_iter = descent.passes.network, settings.max_iter or epochs
    start, first_alpha = descent.solution(), descent.alpha
    if _resume(descent, warm.stream if warm else None, settings.solver):
        # The same seed must not give each of many short fits the same batches.
        descent.rng = np.random.default_rng([int(descent.rng.integers(2**63)), descent.steps])
        # A short fit that began at the full rate would shake loose what longer training had
        # settled. Over many such fits, the rate falls as 1 / sqrt(steps), as in a stream.
        steps = WARM_MEMORY * max_iter * descent.batches.count
        descent.rate *= min(1, math.sqrt(steps / descent.steps))
    if monitor:
        monitor.begin(settings.solver, max_iter)
    watch = watching(monitor, network)
    result = run_epochs(tuned or descent, Cycles(epochs, 2), settings.tol, max_iter, watch)
    factor, status = descent.alpha / first_alpha if tuned else 1.0, result.status
    if status is Status.EXHAUSTED and max_iter >= epochs:
        status = Status.CONVERGED
    if settings.learning_rate:
        moved = np.linalg.norm(result.params - start) / np.linalg.norm(start)
        at_first_alpha = result.curve[-1] - descent.penalty() * (1 - 1 / factor)
        if moved < LEAST_MOVE and status is not Status.STOPPED and warm is None:
            status = Status.TOO_SLOW
        elif at_first_alpha > 2 * abs(descent.initial):
            status = Status.DIVERGED
    trained = Trained.of(result, network, network.dtype, settings.solver)
    # The state is twice the size of the weights, so it is kept only where it is expected to serve.
    kept = Optimiser(settings.solver, descent.state, descent.steps) if settings.warm_start else None
    return replace(trained, status=status, optimiser=kept, alpha_factor=factor)


def _run_once(
    descent: MinibatchDescent, stream: Stream, solver: str, monitor: Monitor | None
) -> Trained:
    """One pass over a stream's batch, with the optimiser as the last batch left it."""
    network = descent.passes.network
    _resume(descent, stream, solver)
    if monitor:
        monitor.begin(solver, 1)
    result = run_epochs(descent, Cycles(1, 1, falling=False), 0, 1, watching(monitor, network))
    optimiser = Optimiser(solver, descent.state, descent.steps)
    return Trained.of(result, network, network.dtype, solver, optimiser)


def _resume(descent: MinibatchDescent, before: Stream | None, solver: str) -> bool:
    """Take up the optimiser's state that earlier training left, if it suits this descent."""
    old = before.optimiser if before else None
    if not (old and old.method == solver and old.averages.shape == descent.state.shape):
        return False
    descent.state, descent.steps = old.averages.astype(descent.params.dtype), old.n_updates
    return True
