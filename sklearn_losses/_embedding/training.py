"""The set-up of the embedder's training, from comparisons to the networks' solvers."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._calculus.ranking import RankingCalculus
from .._data.moments import Moments
from .._data.samples import Samples
from .._memory import require_memory
from .._network.descent import MinibatchDescent
from .._network.input_scale import input_scaler, nonzero_weights
from .._network.model import Network, Passes
from .._network.training import NetworkSettings, build_network, run_descent, run_lbfgs
from .._task.evaluation import Validator
from .._task.layers import Layers
from .._task.predictor import Predictor
from .._task.task import Monitor, Trained, WarmStart
from .._typing import Array
from ..losses.ranking import RankingLoss, unit_rows
from .comparisons import Comparisons, ProxyLabels
from .geometry import Geometry, ProxyPasses
from .objective import RankingBatches, RankingShard

MOST_COMPONENTS = 128
BATCH = 128
FIXED_BATCH = 512  # L-BFGS never compares rows from two batches
STEPS = 1000  # that "adam" and "sgd" aim for, within these numbers of epochs
LEAST_EPOCHS, MOST_EPOCHS = 30, 200
OFFSET = 2.0  # of the first embeddings from the origin, beside a spread of 1


@dataclass(frozen=True)
class EmbeddingTask:
    """Minimise a batch's mean loss + alpha / 2 * |W|^2, with W on scaled inputs.

    Under a loss with proxies, the weights of one more trained layer are the class vectors.
    """

    samples: Samples
    moments: Moments
    comparisons: Comparisons
    loss: RankingLoss
    n_components: int
    normalize: bool
    alpha: float
    settings: NetworkSettings
    start: WarmStart | None
    class_vectors: Array | None  # to start from, by the classes' numbers in `comparisons`

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.loss.metric == "cosine", self.normalize)

    @property
    def batch_size(self) -> int:
        default = FIXED_BATCH if self.settings.solver == "lbfgs" else BATCH
        return self.settings.batch_size or default


def default_components(samples: Samples) -> int:
    return min(samples.shape[1], MOST_COMPONENTS)


def default_alpha(samples: Samples) -> float:
    return 1 / max(samples.shape[0], 100)


def train_embedding(
    task: EmbeddingTask, rng: np.random.Generator, monitor: Monitor | None
) -> Trained:
    settings, lbfgs = task.settings, task.settings.solver == "lbfgs"
    calculus = RankingCalculus(task.loss, exact=lbfgs)
    batches = RankingBatches(task.comparisons, task.geometry, calculus, task.batch_size)
    size = min(task.batch_size, len(task.comparisons))
    rows, entries = task.comparisons.extent(size)
    require_memory(
        34.0 * entries,
        f"Making {entries:,} comparisons in a batch of {size:,}",
        "Lower batch_size.",
    )
    scaler = input_scaler(task.moments, nonzero_weights(task.samples) / task.samples.shape[0])
    network = build_network(settings, scaler, task.n_components, task.samples.dtype, rows)
    start = (
        task.start.parameters(network, network.sizes, network=True)
        if task.start
        else _initial(task, network, rng)
    )
    passes = Passes(network, task.samples.matrix, settings.dropout)
    rate = settings.rate(_adam_rate(network, task.geometry))
    if isinstance(task.comparisons, ProxyLabels):
        vectors = _first_vectors(task, task.comparisons, passes, start, rng)
        network = replace(network, sizes=(*network.sizes, len(vectors)))
        start = np.concatenate([start, vectors.T, np.zeros(len(vectors))], None, dtype=start.dtype)
        passes = ProxyPasses(network, passes, task.geometry)

    if lbfgs:
        shard = RankingShard(passes, batches, rng)
        return run_lbfgs(network, shard.evaluate, None, start, task.alpha, settings, monitor)
    descent = MinibatchDescent(settings.solver, passes, batches, start, task.alpha, rate, rng)
    epochs = min(max(math.ceil(STEPS / batches.count), LEAST_EPOCHS), MOST_EPOCHS)
    return run_descent(descent, epochs, settings, task.start, monitor)


def _adam_rate(network: Network, geometry: Geometry) -> float:
    """Measured on eight tables and on faces. A linear map of distances generalises best if it
    stays near its start; losses of cosines saturate, and need longer steps to get past that."""
    inputs = network.sizes[:-1]
    rate = 0.12 if len(inputs) > 1 else 0.02
    return (0.15 if geometry.cosine else rate) / math.sqrt(max(inputs))


def _initial(task: EmbeddingTask, network: Network, rng: np.random.Generator) -> Array:
    """The last layer starts orthogonal, so that it distorts no distance until the data ask it
    to, and with embeddings of about unit length, which is the scale of the margins."""
    start = network.initial(rng)
    last = network.layers(start)[-1][:-1]
    tall = last if len(last) >= last.shape[1] else last.T
    if tall.size * tall.shape[1] < 2**27:  # larger ones would take longer than many epochs
        used = last.any(axis=1, keepdims=True)  # a constant column gets no weight
        tall[:] = np.linalg.qr(tall)[0]
        last *= used
    last /= np.linalg.norm(last) or 1
    if task.normalize and not task.geometry.cosine:
        # Scaling centred points to unit length would tear apart those near the centre. Set off
        # from it, they start on a cap of the sphere, and classes not seen stay more compact.
        network.layers(start)[-1][-1] = OFFSET / math.sqrt(last.shape[1])
    return start


def _first_vectors(
    task: EmbeddingTask, labels: ProxyLabels, passes: Passes, start: Array, rng: np.random.Generator
) -> Array:
    """The fitted class vectors, or else the direction of each class's mean embedding."""
    vectors = rng.normal(0, 1e-3, (labels.n_classes, task.n_components))  # parts equal means
    if task.class_vectors is not None:
        return task.class_vectors
    for rows, codes in labels.draw(-(-len(labels) // BATCH), rng):
        np.add.at(vectors, codes, passes.forward(passes.network.layers(start), rows))
    return unit_rows(vectors)[0]


def ranking_validator(
    task: EmbeddingTask, samples: Samples, comparisons: Comparisons, rng: np.random.Generator
) -> Validator:
    """The mean loss of fixed batches. Mined triplets would hide how many are left."""
    calculus = RankingCalculus(task.loss.without_mining(), exact=True)
    batches = RankingBatches(comparisons, task.geometry, calculus, task.batch_size)
    drawn = list(batches.epoch(rng.spawn(1)[0]))

    def value(layers: Layers, rows: Array, about: Any) -> float:
        below = Predictor(layers[:-1] if task.loss.proxies else layers, task.settings.activation)
        found = below.scores(samples.matrix.take(rows)).astype(float)
        if task.loss.proxies:
            found = task.geometry.between(found, layers[-1][0].astype(float))[0]
        return batches.value(found, about)

    return lambda layers: sum(value(layers, *batch) for batch in drawn) / len(drawn)
