"""A network's settings, and the runs of its solvers, which the MLPs and the embedder share."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._data.moments import Scaler
from .._memory import require_memory
from .._optimize.epochs import Cycles, run_epochs
from .._optimize.quasi_newton import History
from .._optimize.result import Status
from .._task.stream import Optimiser, Stream
from .._task.task import Monitor, Trained, WarmStart, watching
from .._typing import Array
from .descent import MinibatchDescent
from .lbfgs import minimise
from .model import AnyNetwork, Network
from .tuning import TunedDescent

TOL = 1e-2
LBFGS_MAX_ITER = 5000
SGD_RATE = 0.1
WARM_MEMORY = 30  # a warm fit gets the full rate unless earlier ones took this many times its steps
LEAST_MOVE = 0.1  # of the first parameters' length. A sound rate moves them by about all of it


@dataclass(frozen=True)
class NetworkSettings:
    """A network's shape and how to train it. None stands for a default that suits the data."""

    hidden_sizes: tuple[int, ...] | None
    curves: bool | None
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


def build_network(
    settings: NetworkSettings, scaler: Scaler, n_outputs: int, dtype: np.dtype, batch: int
) -> Network:
    """The plain network of the named layers, if the solver can train it on `batch` rows at once."""
    assert settings.hidden_sizes is not None
    sizes = len(scaler.factor), *settings.hidden_sizes, n_outputs
    network = Network(scaler, sizes, settings.activation, dtype)
    require_trainable(network, settings, batch)
    return network


def require_trainable(network: AnyNetwork, settings: NetworkSettings, batch: int) -> None:
    lbfgs, itemsize = settings.solver == "lbfgs", network.dtype.itemsize
    if settings.dropout and lbfgs:
        raise ValueError(
            "dropout needs solver='adam' or 'sgd': it would defeat L-BFGS's line search."
        )
    weights = network.size * (240 if lbfgs else 16 + 5 * itemsize)
    require_memory(
        weights + 4.0 * batch * network.activations * itemsize,
        f"Training a network of sizes {network.exported_sizes} on batches of {batch:,} rows",
        "Lower hidden_layer_sizes or batch_size.",
    )


def run_lbfgs(
    network: AnyNetwork,
    evaluate: Callable[[Array], tuple[Array, Array]],
    smooth: Callable[[Array], object] | None,
    start: Array,
    alpha: float,
    settings: NetworkSettings,
    monitor: Monitor | None,
    before: Stream | None = None,
) -> Trained:
    """It goes on with the pairs of steps and changes in the gradient that `before` holds."""
    l2, max_iter = np.zeros(network.size), settings.max_iter or LBFGS_MAX_ITER
    for first, intercepts, _ in network.spans:
        l2[first:intercepts] = alpha
    history, old = History(), before.optimiser if before else None
    if old and old.method == "lbfgs" and old.averages.shape[-1] == network.size:
        for step, change in old.averages:
            history.remember(step, change)
    if monitor:
        monitor.begin("lbfgs", max_iter)
    watch = watching(monitor, network)
    result = minimise(evaluate, smooth, l2, start, history, settings.tol, max_iter, watch)
    result.curve = [value / network.members for value in result.curve]
    kept = None
    if settings.warm_start:
        kept = Optimiser("lbfgs", np.array([pair[:2] for pair in history.pairs]), 0)
    return Trained.of(result, network, network.dtype, "lbfgs", kept)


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


def run_once(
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
