"""From a classifier's or regressor's task to its trained network, and the default alpha."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from .._data.matrix import Dense
from .._data.moments import Moments, Scaler, coarse
from .._data.samples import Samples
from .._optimize.result import Status
from .._task.predictor import Predictor
from .._task.stream import OLD_ROWS, Stream
from .._task.task import Monitor, Task, Trained
from .._typing import Array
from .choice import Choice
from .epochs import BATCH, Epochs
from .full_batch import NetworkShard
from .input_scale import input_scaler, nonzero_weights, without_leverage
from .model import AnyNetwork, Network
from .sample import count_distinct
from .spread import with_held_out_spread
from .training import NetworkSettings, require_trainable, run_descent, run_lbfgs, run_once
from .tuning import REJOIN, TunedDescent

CONSTANT_SPREAD = 0.01  # of scores, in log-odds, margins or the targets' scale
# Of the default alpha, under a loss with a spread. As that falls the loss grows steeper, and the
# penalty counts for less. L-BFGS goes furthest down that way, and holds out no rows to tell.
SPREAD_ALPHA, LBFGS_SPREAD_ALPHA = 3.0, 7.0  # the second is on top of the first


def default_alpha(task: Task) -> float:
    """Measured on tables: more inputs and a steeper loss want more. It stays below 1 / 40 of the
    loss's scale, so that four rows can still teach XOR. `TunedDescent` starts from it."""
    n_features, slope = task.data.shape[1], task.calculus.typical_slope
    rows = min(max(0.7 * n_features, 1), 10) * max(round(slope, 1), 1)
    factor = SPREAD_ALPHA if task.calculus.learns_spread else 1
    return factor * rows / (_distinct_rows(task) + 40 * rows) * task.units.objective_scale


def _distinct_rows(task: Task) -> int:
    """The size of the data, which neither copies of rows nor the unit of the weights may change.

    A stream cannot tell whether it has seen a row before, so each counts as new.
    """
    if (before := task.stream) is None:
        return count_distinct(task.data)
    assert isinstance(task.data, Samples)
    return (before.distinct_rows or before.n_rows) + int(np.count_nonzero(task.data.weights))


def train_network(
    task: Task, settings: NetworkSettings, alpha: float, monitor: Monitor | None
) -> Trained:
    """Minimise the weighted loss + alpha / 2 * |W|^2, with W on scaled inputs and outputs."""
    before = task.start.stream if task.start else None
    inherited = before.alpha_factor if before and settings.auto_alpha else 1.0
    alpha = float(coarse(inherited * alpha / task.units.objective_scale))
    distinct_rows = _distinct_rows(task) if settings.auto_alpha else None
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
        curve=[value + task.calculus.baseline for value in trained.curve],
        dtype=task.data.dtype,
        scaling=replace(trained.scaling, nonzero=nonzero),
        alpha_factor=inherited * trained.alpha_factor,
        distinct_rows=distinct_rows,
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
    network = Choice(task, settings, scaler, task.data.dtype).untuned()
    require_trainable(network, settings, min(BATCH, task.data.shape[0]))
    start = _first_parameters(task, network, np.random.default_rng(task.seed))
    shards = task.data.attach(partial(NetworkShard, task.calculus, network))
    evaluate = shards.summing(NetworkShard.evaluate)
    smooth = shards.summing(NetworkShard.smooth) if task.calculus.kinked else None
    before = task.start.stream if task.start else None
    raised = task.calculus.learns_spread and settings.auto_alpha and task.start is None
    factor = LBFGS_SPREAD_ALPHA if raised else 1.0
    trained = run_lbfgs(network, evaluate, smooth, start, factor * alpha, settings, monitor, before)
    return replace(trained, alpha_factor=factor)


def _train_on_batches(
    task: Task, settings: NetworkSettings, scaler: Scaler, alpha: float, monitor: Monitor | None
) -> Trained:
    epochs = Epochs(task, settings, scaler)
    folds, factor = epochs.folds(monitor)
    choice = Choice(task, settings, scaler, epochs.dtype)
    network = choice.tuned(epochs, folds, factor * alpha) if folds else choice.untuned()
    require_trainable(network, settings, epochs.batch_size(network))
    rng = np.random.default_rng(task.seed)
    descent = epochs.descent(network, _first_parameters(task, network, rng), factor * alpha, rng)
    if task.stream is not None:
        return run_once(descent, task.stream, settings.solver, monitor)
    count = epochs.count(descent)
    spread = task.calculus.learns_spread
    tuned = TunedDescent(descent, folds, 0 if spread else REJOIN) if folds else None
    trained = run_descent(descent, count, settings, task.start, monitor, tuned)
    if tuned and spread:
        trained = with_held_out_spread(trained, tuned)
    return replace(trained, alpha_factor=factor * trained.alpha_factor)


def _first_parameters(task: Task, network: AnyNetwork, rng: np.random.Generator) -> Array:
    if task.start is None:
        return network.initial(rng)
    start = task.start.parameters(network, network.exported_sizes, network=True)
    first = network.layers(start)[0] if isinstance(network, Network) else None
    if first is not None and not first[:-1].any():  # every column was constant so far
        first[:] = network.layers(network.initial(rng))[0]
    return start
