"""A transformer that learns distances with a ranking loss."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from ._data.samples import Samples
from ._embedding.comparisons import Comparisons
from ._embedding.training import (
    EmbeddingTask,
    default_alpha,
    default_components,
    ranking_validator,
    train_embedding,
)
from ._estimators import networks
from ._estimators.base import Attributes, LossEstimator, all_or_nothing
from ._estimators.parameters import seed_of
from ._estimators.progress import Progress
from ._input.comparisons import (
    Classes,
    class_comparisons,
    pair_comparisons,
    read_rows,
    read_validation,
    split_comparisons,
    triplet_comparisons,
)
from ._input.datasets import checked_moments
from ._network.input_scale import clipped
from ._optimize.result import Status
from ._task.layers import Layers
from ._task.predictor import Link, Predictor
from ._task.stream import Stream
from ._task.task import WarmStart
from ._task.units import Units
from ._typing import Array
from ._warn import warn
from .losses._names import resolve
from .losses.ranking import RankingLoss


class MetricEmbedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, LossEstimator):
    """Map rows, linearly or by a small network, so that similar ones lie close together.

    It learns from class labels (`fit`), from pairs (`fit_pairs`) or from triplets
    (`fit_triplets`), and minimises the mean loss of a batch plus `alpha / 2 * |W|^2`, where W are
    the weights on scaled inputs.

    Parameters
    ----------
    loss : str or RankingLoss, default="triplet"
        "contrastive", "triplet", "circle", "proxy_circle", or a loss object.
    n_components : int, default=None
        The size of the embedding. `None` is the number of features, at most 128.
    normalize : bool, default=True
        Whether embeddings have unit length. Keep it for a loss of cosines, which ignores length.
    alpha : float or "auto", default="auto"
        The strength of the penalty. "auto" is 1 / n_samples, at most 0.01.
    hidden_layer_sizes : tuple of int, default=()
        The number of units in each hidden layer. With none, the map is linear.
    activation : {"relu", "tanh", "logistic", "identity"}, default="relu"
        The function that hidden units apply.
    batch_size : int or "auto", default="auto"
        About how many rows, pairs or triplets a batch holds. Rows are compared only within their
        batch. "auto" is 128, or 512 under "lbfgs".
    dropout : float, default=0.0
        The probability that a hidden unit is left out of a row's step, under "sgd" or "adam".
    solver : {"auto", "lbfgs", "sgd", "adam"}, default="auto"
        "auto" is Adam. "lbfgs" draws its batches once, and does no mining.
    tol : float, default=None
        The relative gain in the objective below which training stops. `None` suits the solver.
        0 runs exactly `max_iter` iterations.
    max_iter : int, default=None
        The most iterations of L-BFGS, or epochs of another solver. `None` suits the solver and
        the size of the data.
    learning_rate_init : float or "auto", default="auto"
        The first rate of "sgd" or "adam". It falls linearly to zero.
    warm_start : bool, default=False
        Whether a fit goes on from the fitted model, with its optimiser's state.
    early_stopping : bool, default=False
        Whether to stop once the validation loss has not improved for `n_iter_no_change`
        iterations, and keep the parameters at which it was lowest.
    validation_fraction : float, default=0.1
        The share of rows, pairs or triplets that `early_stopping` holds out without `X_val`.
    n_iter_no_change : int, default=10
        The patience of `early_stopping`.
    random_state : int, RandomState or None, default=None
        Seeds the first weights, the batches, dropout and the validation split.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    coefs_ : list of ndarray of shape (n_inputs, n_units)
        Each layer's weights. The first is in the units of X.
    intercepts_ : list of ndarray of shape (n_units,)
    classes_ : ndarray of shape (n_classes,)
    class_vectors_ : ndarray of shape (n_classes, n_components_)
        The sorted labels and their learned vectors, for a loss such as "proxy_circle".
    loss_ : RankingLoss
        The loss that was minimised.
    activation_ : str
    alpha_ : float
    n_components_ : int
    normalize_ : bool
    solver_ : str
        What those parameters were resolved to.
    n_iter_ : int
    loss_curve_ : list of float
        The objective after each iteration, or its mean over each epoch's batches.
    validation_loss_curve_ : list of float or None
        The validation loss, with no mining, after each iteration, if there were validation data.
    best_iteration_ : int or None
        Under `early_stopping`, the iteration whose parameters were kept, counted from 1.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Defined when X has column names that are all strings.

    See Also
    --------
    mine_triplets : Draw triplets of a chosen difficulty, for `fit_triplets`.
    sklearn_losses.losses.RankingLoss : The base class for a ranking loss of your own.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> embedder = MetricEmbedder(n_components=2, random_state=0).fit(X, y)
    >>> embedder.transform(X).shape
    (178, 2)
    >>> same, different = embedder.pair_distance(X[[0, 0]], X[[1, 177]])
    >>> bool(same < different)
    True
    """

    _rules = networks.RULES
    coefs_: list[Array]
    intercepts_: list[Array]
    classes_: Array
    class_vectors_: Array
    n_components_: int
    normalize_: bool

    def __init__(
        self,
        loss: Any = "triplet",
        *,
        n_components: int | None = None,
        normalize: bool = True,
        alpha: float | str = "auto",
        hidden_layer_sizes: Any = (),
        activation: str = "relu",
        batch_size: int | str = "auto",
        dropout: float = 0.0,
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        learning_rate_init: float | str = "auto",
        warm_start: bool = False,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.loss = loss
        self.n_components = n_components
        self.normalize = normalize
        self.alpha = alpha
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.batch_size = batch_size
        self.dropout = dropout
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.learning_rate_init = learning_rate_init
        self.warm_start = warm_start
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    @all_or_nothing
    def fit(self, X: Any, y: Any, *, X_val: Any = None, y_val: Any = None) -> Self:
        """Learn to keep the rows of each class together and the classes apart.

        If a fit fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Features, in any units.
        y : array-like of shape (n_samples,)
            Class labels of any type. There may be thousands of small classes.
        X_val, y_val : default=None
            Validation data, which may hold other classes. Their loss is recorded in
            `validation_loss_curve_`, and `early_stopping` uses them instead of a split.

        Returns
        -------
        self
            The fitted estimator.
        """
        samples, loss = self._begin(X, labelled=True)
        labels, classes = class_comparisons(samples, y, loss.proxies)
        if not (loss.proxies or isinstance(self.batch_size, str) or self.batch_size >= 4):
            raise ValueError(
                "batch_size must be at least 4, so that a batch can hold similar and "
                f"dissimilar rows; got {self.batch_size}."
            )
        validation = read_validation(self, X_val, y_val, classes)
        progress = Progress(self, X, y, X_val=X_val, y_val=y_val)
        self._warn_if_short(self._learn(samples, labels, loss, progress, classes, validation))
        return self

    @all_or_nothing
    def fit_pairs(self, X: Any, pairs: Any, similar: Any) -> Self:
        """Learn to keep similar pairs closer than the others.

        Triplet and circle loss compare each similar pair of a batch with each dissimilar one.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Features, in any units.
        pairs : array-like of shape (n_pairs, 2)
            Positions of rows in X.
        similar : array-like of shape (n_pairs,)
            True or 1 for a similar pair; False, 0 or -1 for a dissimilar one. Both must occur.

        Returns
        -------
        self
            The fitted estimator.
        """
        samples, loss = self._begin(X, labelled=False)
        comparisons = pair_comparisons(samples, pairs, similar)
        self._warn_if_short(self._learn(samples, comparisons, loss, Progress(self, X, None)))
        return self

    @all_or_nothing
    def fit_triplets(self, X: Any, triplets: Any) -> Self:
        """Learn to keep each anchor closer to its positive than to its negative.

        Every triplet counts, whatever the loss's `mining`.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Features, in any units.
        triplets : array-like of shape (n_triplets, 3)
            Positions in X of an anchor, a positive and a negative, as `mine_triplets` gives.

        Returns
        -------
        self
            The fitted estimator.
        """
        samples, loss = self._begin(X, labelled=False)
        comparisons, loss = triplet_comparisons(samples, triplets), loss.without_mining()
        self._warn_if_short(self._learn(samples, comparisons, loss, Progress(self, X, None)))
        return self

    @property
    def _resumed(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    def _begin(self, X: Any, labelled: bool) -> tuple[Samples, RankingLoss]:
        """Check the parameters, read X and resolve the loss."""
        self._check_parameters()
        loss = resolve(self.loss, (RankingLoss,), None, "an embedding").resolved()
        if loss.proxies and not labelled:
            raise ValueError(
                f"loss={self.loss!r} learns a vector for each class, so it needs fit(X, y). For "
                "pairs or triplets, use a loss that compares rows, such as 'circle'."
            )
        if self.solver == "lbfgs":
            loss = loss.without_mining()
        return read_rows(self, X, reset=not self._resumed), loss

    def _learn(
        self,
        samples: Samples,
        comparisons: Comparisons,
        loss: RankingLoss,
        progress: Progress,
        classes: Classes | None = None,
        validation: tuple[Samples, Comparisons] | None = None,
    ) -> Status:
        """Build the task, train, and set the attributes. `classes` are those that have vectors."""
        seed, units = seed_of(self.random_state), Units()
        rng = np.random.default_rng(seed)
        columns = checked_moments(samples, self._names)
        samples = clipped(samples, columns)
        if validation is None and self.early_stopping:
            comparisons, held_out = split_comparisons(comparisons, self.validation_fraction, rng)
            validation = samples, held_out
        task = EmbeddingTask(
            samples=samples,
            moments=columns.typical,
            comparisons=comparisons,
            loss=loss,
            n_components=int(self.n_components or default_components(samples)),
            normalize=bool(self.normalize),
            alpha=default_alpha(samples) if isinstance(self.alpha, str) else float(self.alpha),
            settings=networks.settings_of(self),
            start=WarmStart(self._layers(), units, self._stream) if self._resumed else None,
            class_vectors=self._fitted_vectors(classes) if classes and self._resumed else None,
        )
        if task.n_components == 1 and (task.normalize or task.geometry.cosine):
            warn(
                "With one component, an embedding of unit length is -1 or 1 and cannot be trained. "
                "Raise n_components, or use normalize=False with a loss of distances."
            )
        validate = None if validation is None else ranking_validator(task, *validation, rng)
        train, describe = partial(train_embedding, task, rng), partial(_attributes, task, classes)
        trained, _, attributes = self._run(train, describe, loss, units, progress, validate)
        for name in "classes_", "class_vectors_":  # an earlier loss may have had them
            self.__dict__.pop(name, None)
        self.__dict__.update(attributes, _stream=Stream(seed, optimiser=trained.optimiser))
        progress.end()
        return trained.status

    def _fitted_vectors(self, classes: Classes) -> Array | None:
        """The class vectors in the order of the classes' numbers, if they are of these classes."""
        if not hasattr(self, "classes_") or self.classes_.tolist() != classes.labels.tolist():
            return None
        return self.class_vectors_[np.argsort(classes.numbers)]

    def _layers(self) -> Layers:
        return networks.as_layers(self.coefs_, self.intercepts_)

    def _predictor(self) -> Predictor:
        self._require_fitted()
        link = Link.UNIT_LENGTH if self.normalize_ else Link.IDENTITY
        return Predictor(self._layers(), self.activation_, link)

    def transform(self, X: Any) -> Array:
        """Return the embeddings.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Rows with the columns that `fit` saw.

        Returns
        -------
        embeddings : ndarray of shape (n_samples, n_components_)
            Of unit length, if `normalize` was set.
        """
        return self._embed(X)

    def _embed(self, X: Any) -> Array:
        """`transform`, as an array whatever `set_output` says."""
        predictor = self._predictor()
        return self._apply(predictor, X, predictor.response)

    def pair_distance(self, X_a: Any, X_b: Any) -> Array:
        """Return the Euclidean distance between the embeddings of corresponding rows.

        Parameters
        ----------
        X_a, X_b : array-like, sparse matrix or DataFrame of shape (n_pairs, n_features)
            The first and the second row of each pair.

        Returns
        -------
        distances : ndarray of shape (n_pairs,)
            Smaller for a pair that is more likely to be similar.
        """
        a, b = self._embed(X_a), self._embed(X_b)
        if a.shape[0] != b.shape[0]:
            raise ValueError(
                f"X_a has {a.shape[0]} rows and X_b has {b.shape[0]}; each needs one for each pair."
            )
        return np.sqrt(((a - b) ** 2).sum(axis=1))


def _attributes(task: EmbeddingTask, classes: Classes | None, layers: Layers) -> Attributes:
    attributes: Attributes = {
        "loss_": task.loss,
        "alpha_": task.alpha,
        "n_components_": task.n_components,
        "normalize_": task.normalize,
    }
    if classes:
        *layers, (vectors, _) = layers
        attributes |= {"classes_": classes.labels, "class_vectors_": vectors[classes.numbers]}
    return attributes | networks.as_attributes(layers, task.settings.activation)
