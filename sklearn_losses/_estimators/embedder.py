"""The fitting path of the embedder: from comparisons to a plan that the shared solvers run."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.matrix import as_matrix
from .._data.moments import Scaler
from .._data.samples import Samples
from .._models.geometry import Geometry, ProxyPasses
from .._models.linear import Layers
from .._models.network import Network, Passes
from .._models.predict import outputs
from .._objective.comparisons import Comparisons, Labels, ProxyLabels
from .._objective.ranking import RankingBatches, RankingShard
from .._runtime import require_memory
from .._solvers.result import Result
from .._typing import Array
from ..losses._names import resolve
from ..losses._ranking_calculus import RankingCalculus
from ..losses.ranking import RankingLoss, unit_rows
from .base import Plan
from .inputs import read_features
from .network_family import NetworkFamily
from .parameters import seed_of
from .progress import Progress
from .supervision import label_comparisons, read_labels

MOST_COMPONENTS = 128
BATCH = 128
FIXED_BATCH = 512  # L-BFGS never compares rows from two batches
STEPS = 1000  # that "adam" and "sgd" aim for, within 10 to 200 epochs
OFFSET = 2.0
Validation = tuple[Samples, Comparisons]


class Embedder(NetworkFamily):
    n_components: int | None
    normalize: bool
    classes_: Array
    class_vectors_: Array
    _class_numbers: Array

    def _attributes(self, layers: Layers) -> dict[str, Any]:
        if not self.loss_.proxies:
            return super()._attributes(layers)
        vectors = layers[-1][0][self._class_numbers]
        return super()._attributes(layers[:-1]) | {"class_vectors_": vectors}

    @property
    def _resumed(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    def _read(self, X: Any, reset: bool) -> Samples:
        X = read_features(self, X, reset, ordered=True)
        return Samples(as_matrix(X), np.zeros(X.shape[0]), np.ones(X.shape[0]))

    def _begin(self, X: Any, labelled: bool) -> Samples:
        """Check the parameters, resolve `loss_` and `solver_`, and read X."""
        self._check_parameters()
        self.loss_ = resolve(self.loss, (RankingLoss,), None, "an embedding").resolved()
        if self.loss_.proxies and not labelled:
            raise ValueError(
                f"loss={self.loss!r} learns a vector for each class, so it needs fit(X, y). For "
                "pairs or triplets, use a loss that compares rows, such as 'circle'."
            )
        self.solver_ = "adam" if self.solver == "auto" else self.solver
        if self.solver_ == "lbfgs":
            self.loss_ = self.loss_.without_mining()
        if not self.loss_.proxies:
            for name in ("classes_", "class_vectors_", "_class_numbers"):
                self.__dict__.pop(name, None)
        return self._read(X, reset=not self._resumed)

    def _labels(self, samples: Samples, y: Any) -> Labels:
        classes, codes = read_labels(y, samples.shape[0])
        labels, numbers = label_comparisons(samples, codes)
        if lacking := labels.lacking():
            raise ValueError(
                f"y gives no {lacking} pair of rows: it has {len(classes)} class(es) in "
                f"{len(codes)} sample(s). It needs two classes, and two rows that share one."
            )
        if not self.loss_.proxies:
            if not isinstance(self.batch_size, str) and self.batch_size < 4:
                raise ValueError(
                    f"batch_size must be at least 4, so that a batch can hold similar and "
                    f"dissimilar rows; got {self.batch_size}."
                )
            return labels
        if "classes_" in vars(self) and self.classes_.tolist() != classes.tolist():
            del self.class_vectors_  # they belong to other classes
        self.classes_, self._class_numbers = classes, numbers
        return ProxyLabels(labels.rows, labels.codes, len(classes))

    def _validation(self, X_val: Any, y_val: Any) -> Validation | None:
        if X_val is None:
            if y_val is not None:
                raise ValueError("y_val needs X_val.")
            return None
        samples = self._read(X_val, reset=False)
        self._moments(samples)
        classes, codes = read_labels(y_val, samples.shape[0], "y_val")
        labels = label_comparisons(samples, codes)[0]
        if self.loss_.proxies:
            known = dict(zip(self.classes_.tolist(), self._class_numbers))
            if unknown := [label for label in classes.tolist() if label not in known]:
                raise ValueError(
                    f"y_val holds the label {unknown[0]!r}, which is not in y, so "
                    f"loss={self.loss!r} has no vector for it. Use a loss that compares rows."
                )
            numbers = np.array([known[label] for label in classes.tolist()])
            labels = ProxyLabels(labels.rows, numbers[codes[labels.rows]], len(known))
        if lacking := labels.lacking():
            raise ValueError(f"y_val gives no {lacking} pair of rows; it needs both kinds.")
        return samples, labels

    def _train(
        self,
        samples: Samples,
        comparisons: Comparisons,
        progress: Progress,
        validation: Validation | None = None,
    ) -> Result:
        rng = np.random.default_rng(seed_of(self.random_state))
        if validation is None and self.early_stopping:
            comparisons, held = comparisons.split(self.validation_fraction, rng)
            if lacking := comparisons.lacking() or held.lacking():
                raise ValueError(
                    f"A validation_fraction of {self.validation_fraction} leaves one side of the "
                    f"split with no {lacking} pair. Use more data, or set early_stopping=False."
                )
            validation = samples, held
        self.normalize_ = bool(self.normalize)
        geometry = Geometry(self.loss_.metric == "cosine", self.normalize_)
        fixed = self.solver_ == "lbfgs"
        size = self.batch_size
        if isinstance(size, str):
            size = FIXED_BATCH if fixed else BATCH
        batches = RankingBatches(comparisons, geometry, RankingCalculus(self.loss_, fixed), size)
        plan = self._plan(samples, batches, rng)
        result = self._run(plan, progress, validation and self._validator(validation, batches, rng))
        progress.end()
        return result

    def _plan(self, samples: Samples, batches: RankingBatches, rng: np.random.Generator) -> Plan:
        self.n_components_ = int(self.n_components or min(samples.shape[1], MOST_COMPONENTS))
        if self.n_components_ == 1 and (self.normalize_ or batches.geometry.cosine):
            warnings.warn(
                "With one component, an embedding of unit length is -1 or 1 and cannot be trained. "
                "Raise n_components, or use normalize=False with a loss of distances.",
                stacklevel=6,
            )
        size = min(batches.size, len(batches.comparisons))
        rows, entries = batches.comparisons.extent(size)
        require_memory(
            34.0 * entries,
            f"Making {entries:,} comparisons in a batch of {size:,}",
            "Lower batch_size.",
        )
        scaler = Scaler.standardising(self._moments(samples), centred=True).coarse()
        network = below = self._network(scaler, self.n_components_, samples.dtype, rows)
        start = self._start(network) if self._resumed else self._initial(network, rng)
        passes = Passes(below, samples.matrix, self.dropout)
        if isinstance(batches.comparisons, ProxyLabels):
            vectors = self._first_vectors(batches.comparisons, passes, start, rng)
            network = replace(below, sizes=(*below.sizes, len(vectors)))
            start = np.concatenate(
                [start, vectors.T, np.zeros(len(vectors))], None, dtype=start.dtype
            )
            passes = ProxyPasses(network, passes, batches.geometry)

        auto = 1 / max(samples.shape[0], 100)
        self.alpha_ = auto if isinstance(self.alpha, str) else float(self.alpha)
        if self.solver_ == "lbfgs":
            shard = RankingShard(passes, batches, rng)
            return self._lbfgs_plan(network, shard, start, self.alpha_, False)
        stepper = self._descent(passes, batches, start, self.alpha_, rng)
        return self._epochs_plan(stepper, min(max(math.ceil(STEPS / batches.count), 10), 200))

    def _adam_rate(self, network: Network) -> float:
        """Measured on digits and faces. A linear map of distances generalises best if it stays
        near its start; losses of cosines saturate, and need longer steps to get past that."""
        *inputs, _ = network.sizes[:-1] if self.loss_.proxies else network.sizes
        rate = 0.06 if len(inputs) > 1 else 0.02
        return (0.15 if self.loss_.metric == "cosine" else rate) / math.sqrt(max(inputs))

    def _initial(self, network: Network, rng: np.random.Generator) -> Array:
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
        if self.normalize_ and self.loss_.metric != "cosine":
            # Scaling centred points to unit length would tear apart those near the centre. Set off
            # from it, they start on a cap of the sphere, and classes not seen stay more compact.
            network.layers(start)[-1][-1] = OFFSET / math.sqrt(last.shape[1])
        return start

    def _first_vectors(
        self, labels: ProxyLabels, passes: Passes, start: Array, rng: np.random.Generator
    ) -> Array:
        """The fitted class vectors, or else the direction of each class's mean embedding."""
        vectors = rng.normal(0, 1e-3, (labels.n_classes, self.n_components_))  # parts equal means
        if self._resumed and "class_vectors_" in vars(self):
            vectors[self._class_numbers] = self.class_vectors_
            return vectors
        for rows, codes in labels.draw(-(-len(labels) // BATCH), rng):
            np.add.at(vectors, codes, passes.forward(passes.network.layers(start), rows))
        return unit_rows(vectors)[0]

    def _validator(
        self, validation: Validation, training: RankingBatches, rng: np.random.Generator
    ) -> Callable[[Layers], float]:
        """The mean loss of fixed batches. Mined triplets would hide how many are left."""
        (samples, comparisons), geometry = validation, training.geometry
        calculus = RankingCalculus(self.loss_.without_mining(), exact=True)
        batches = RankingBatches(comparisons, geometry, calculus, training.size)
        drawn = list(batches.epoch(rng.spawn(1)[0]))

        def value(layers: Layers, rows: Array, about: Any) -> float:
            below = layers[:-1] if self.loss_.proxies else layers
            found = outputs(below, self.activation_, samples.matrix.take(rows)).astype(float)
            if self.loss_.proxies:
                found = geometry.between(found, layers[-1][0].astype(float))[0]
            return batches.value(found, about)

        return lambda layers: sum(value(layers, *batch) for batch in drawn) / len(drawn)
