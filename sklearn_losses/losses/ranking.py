"""Losses of the distances or cosines between the rows of a batch."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from .._typing import Array
from ._arguments import as_columns
from ._loss import Loss

MINING = ("all", "hard", "semihard")


class RankingLoss(Loss):
    """A loss of a batch's pairwise matrix.

    The matrix has a row for each anchor, and a column for each thing that it is compared with.

    Define `value(matrix, positive, negative, **parameters)`. The two masks have the matrix's
    shape and mark what should be near each anchor and what should be far; an anchor may have none
    of either. Return one loss for each anchor, computed from its own row of the matrix. The
    batch's loss is their mean.

    Optional, for speed, with the same arguments: `derivative`, that of each anchor's loss in its
    row of the matrix, or `value_and_derivative`, which returns both. `value_and_descent` returns
    the value and what SGD and Adam should follow instead of the derivative.

    Attributes
    ----------
    metric : {"euclidean", "cosine"}
        Whether the matrix holds distances or cosines.
    proxies : bool
        If true, the columns are learned vectors, one for each class, and not the batch's rows.

    Examples
    --------
    >>> import numpy as np
    >>> class SquaredContrastive(RankingLoss):
    ...     def __init__(self, margin=1.0):
    ...         self.margin = margin
    ...
    ...     @staticmethod
    ...     def value(distances, positive, negative, margin):
    ...         short = np.maximum(margin - distances, 0)
    ...         return (positive * distances**2 + negative * short**2).sum(axis=1)
    >>> SquaredContrastive()(["a", "a", "b"], [[0.0], [3.0], [9.0]])
    6.0
    """

    value_and_derivative: Any = None
    value_and_descent: Any = None
    metric: ClassVar[str] = "euclidean"
    proxies: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if vars(cls).keys() & {"value", "derivative", "value_and_derivative"}:
            for name in {"value_and_derivative", "value_and_descent"} - vars(cls).keys():
                setattr(cls, name, None)

    def resolved(self, scale: Array | float = 1.0) -> Self:
        if self.metric not in ("euclidean", "cosine"):
            raise ValueError(
                f"metric of {type(self).__name__} must be 'euclidean' or 'cosine'; "
                f"got {self.metric!r}."
            )
        return super().resolved(scale)

    def without_mining(self) -> Self:
        """Return the loss that counts every comparison it is given, and so never jumps.

        Returns
        -------
        loss : RankingLoss
            This loss, if it does no mining.
        """
        return self

    def __call__(
        self, y: ArrayLike, embeddings: ArrayLike, class_vectors: ArrayLike | None = None
    ) -> float:
        """The loss of one batch with labels `y`. The embeddings are taken as they are.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
            Class labels.
        embeddings : array-like of shape (n_samples, n_components)
            The batch's points.
        class_vectors : array-like of shape (n_classes, n_components), default=None
            For a loss with `proxies`: a row for each sorted distinct label or, with more rows than
            that, for each class index. `None` is the classes' means.

        Returns
        -------
        loss : float
            The mean over the anchors.
        """
        from scipy.spatial.distance import cdist

        loss, points, y = self.resolved(), as_columns(embeddings).astype(float), np.asarray(y)
        if y.shape != points.shape[:1] or not np.isfinite(points).all():
            raise ValueError(
                f"y must hold one label for each of the {len(points)} rows of embeddings, which "
                f"must be finite; got y of shape {y.shape}."
            )
        codes = np.unique(y, return_inverse=True)[1]
        if self.proxies:
            others, codes = _class_vectors(y, codes, points, class_vectors)
            masks = class_masks(codes, len(others))
        elif class_vectors is None:
            others, masks = points, label_masks(codes)
        else:
            raise ValueError(f"{self!r} compares rows with each other: leave out class_vectors.")
        if self.metric == "cosine":
            matrix = unit_rows(points)[0] @ unit_rows(others)[0].T
        else:
            matrix = cdist(points, others)
        return float(np.mean(loss.formula("value")(matrix, *masks)))


def _class_vectors(y: Array, codes: Array, points: Array, given: Any) -> tuple[Array, Array]:
    """The vectors, and each row's index into them."""
    n_labels = codes.max() + 1
    if given is None:
        return np.array([points[codes == code].mean(axis=0) for code in range(n_labels)]), codes
    vectors = as_columns(given).astype(float)
    indices = np.isin(y, np.arange(len(vectors))).all()
    if vectors.shape[1] != points.shape[1] or not (indices or len(vectors) == n_labels):
        raise ValueError(
            f"class_vectors must have shape ({n_labels}, {points.shape[1]}), a row for each "
            f"distinct label, unless y holds indices into it; got shape {vectors.shape}."
        )
    return vectors, y.astype(np.intp) if indices else codes


def label_masks(codes: Array) -> tuple[Array, Array]:
    """Which other rows share each row's class, and which do not."""
    positive = codes[:, None] == codes
    negative = ~positive
    positive.flat[:: len(codes) + 1] = False
    return positive, negative


def class_masks(codes: Array, n_classes: int) -> tuple[Array, Array]:
    """Each row's own class, and the other classes."""
    positive = codes[:, None] == np.arange(n_classes, dtype=codes.dtype)
    return positive, ~positive


def unit_rows(points: Array) -> tuple[Array, Array]:
    """Rows of length one, and the column of factors that made them so. Zero rows stay zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
    if not (lengths.min(initial=1) > 1e-15 and lengths.max(initial=1) < np.inf):
        lengths = np.hypot.reduce(points, axis=1, initial=0)  # slow, but safe from overflow
        lengths[lengths < np.finfo(points.dtype).tiny] = np.inf
    factors = 1 / lengths[:, None]
    return points * factors, factors


class Contrastive(RankingLoss):
    """The mean distance d of similar pairs, plus the mean of max(0, margin - d) over the others.

    SGD and Adam share the whole push among the dissimilar pairs that are still within the margin,
    as mining does. Under the true gradient, which L-BFGS follows, the push fades as pairs leave
    the margin, and the pull then merges the classes that are hardest to part.

    Parameters
    ----------
    margin : float, default=1.0
        The distance beyond which a dissimilar pair costs nothing.

    Examples
    --------
    >>> Contrastive(margin=2.0)([0, 0, 1], [[0.0], [1.0], [2.0]])
    1.5
    """

    ranges: ClassVar = {"margin": (0, np.inf)}

    def __init__(self, margin: float = 1.0) -> None:
        self.margin = margin

    @staticmethod
    def value(distances: Array, positive: Array, negative: Array, margin: float) -> Array:
        pull = (positive * distances).sum(axis=1)
        push = (negative * np.maximum(margin - distances, 0)).sum(axis=1)
        return _share(positive) * pull + _share(negative) * push

    @staticmethod
    def value_and_derivative(
        distances: Array, positive: Array, negative: Array, margin: float
    ) -> tuple[Array, Array]:
        from ._ranking_kernels import contrastive

        push = _share(negative)
        return contrastive(distances, positive, negative, margin, (_share(positive), push, push))

    @staticmethod
    def value_and_descent(
        distances: Array, positive: Array, negative: Array, margin: float
    ) -> tuple[Array, Array]:
        from ._ranking_kernels import contrastive

        weights = _share(positive), _share(negative), _share(negative & (distances < margin))
        return contrastive(distances, positive, negative, margin, weights)


def _share(mask: Array) -> float:
    """The weight of each marked pair that makes a mean over anchors a mean over those pairs."""
    return len(mask) / max(int(np.count_nonzero(mask)), 1)


class Triplet(RankingLoss):
    """The mean of max(0, d(a, p) - d(a, n) + margin) over the mined triplets of a batch.

    Every hard triplet would gain if all points drew together. So under `mining="hard"`, SGD and
    Adam weaken the pull on positives until shrinking the embedding gains nothing.

    Parameters
    ----------
    margin : float, default=0.2
        How much farther than the positive p a negative n should be from the anchor a.
    mining : {"all", "hard", "semihard"}, default="all"
        Which triplets count: every one; those whose negative is no farther than the positive; or
        those whose negative is farther by less than the margin. Mining makes the objective jump,
        so L-BFGS counts them all, as does `fit_triplets`, whose triplets are mined already.

    Examples
    --------
    >>> y, embeddings = [0, 0, 1], [[0.0], [2.0], [2.5]]
    >>> [Triplet(1.0, mining)(y, embeddings) for mining in ("all", "hard", "semihard")]
    [1.5, 2.5, 0.5]
    """

    ranges: ClassVar = {"margin": (0, np.inf)}

    def __init__(self, margin: float = 0.2, mining: str = "all") -> None:
        self.margin = margin
        self.mining = mining

    def resolved(self, scale: Array | float = 1.0) -> Self:
        if not (isinstance(self.mining, str) and self.mining in MINING):
            raise ValueError(
                f"mining of {type(self).__name__} must be one of "
                f"{', '.join(map(repr, MINING))}; got {self.mining!r}."
            )
        return super().resolved(scale)

    def without_mining(self) -> Self:
        return self.resolved().set_params(mining="all")

    @staticmethod
    def value(
        distances: Array, positive: Array, negative: Array, margin: float, mining: str
    ) -> Array:
        return Triplet.value_and_derivative(distances, positive, negative, margin, mining)[0]

    @staticmethod
    def value_and_derivative(
        distances: Array, positive: Array, negative: Array, margin: float, mining: str
    ) -> tuple[Array, Array]:
        """The sum is linear in each distance, times the number of costly triplets it is in."""
        from ._ranking_kernels import count_triplets, gap_range

        low, high = gap_range(mining, margin, distances.dtype)
        counts, sums = count_triplets(distances, positive, negative, low, min(high, margin))
        costly, gaps, possible = sums.T
        share = len(distances) / max(float((possible if mining == "all" else costly).sum()), 1)
        counts *= share
        return share * (margin * costly - gaps), counts

    @staticmethod
    def value_and_descent(
        distances: Array, positive: Array, negative: Array, margin: float, mining: str
    ) -> tuple[Array, Array]:
        values, slopes = Triplet.value_and_derivative(distances, positive, negative, margin, mining)
        if mining != "hard":
            return values, slopes
        # Scaling all distances changes the loss at the rate slopes . distances. Make that zero.
        pull, push = np.maximum(slopes, 0), np.minimum(slopes, 0)
        inward, outward = float(np.vdot(pull, distances)), -float(np.vdot(push, distances))
        return values, push + pull * (outward / inward if inward else 1)


class Circle(RankingLoss):
    """Circle loss (Sun et al., 2020), which weighs each cosine s by how far it is from its goal.

    The mean over anchors of `softplus(LSE_p(-gamma * a_p * (s_p - 1 + margin)) + LSE_n(gamma *
    a_n * (s_n - margin)))`, where LSE is log-sum-exp over the positives or negatives,
    `a_p = max(0, 1 + margin - s_p)` and `a_n = max(0, s_n + margin)`. An anchor that lacks either
    costs nothing. SGD and Adam hold a_p and a_n constant, as the paper does; L-BFGS follows the
    true derivative.

    Parameters
    ----------
    margin : float, default=0.4
        Positives are driven above a cosine of 1 - margin, and negatives below margin.
    gamma : float, default=80.0
        The larger it is, the more an anchor's worst pairs dominate its loss.

    References
    ----------
    Sun, Y. et al. (2020). "Circle loss: a unified perspective of pair similarity optimization."
    CVPR.

    Examples
    --------
    >>> round(Circle(0.25, gamma=16)([0, 0, 1], [[1, 0], [1, 0], [0, 1]]), 4)
    0.0846
    """

    metric = "cosine"
    ranges: ClassVar = {"margin": (0, 1), "gamma": (1e-6, np.inf)}

    def __init__(self, margin: float = 0.4, gamma: float = 80.0) -> None:
        self.margin = margin
        self.gamma = gamma

    @staticmethod
    def value(
        cosines: Array, positive: Array, negative: Array, margin: float, gamma: float
    ) -> Array:
        pull = -gamma * np.maximum(1 + margin - cosines, 0) * (cosines - 1 + margin)
        push = gamma * np.maximum(cosines + margin, 0) * (cosines - margin)
        return np.logaddexp(0, _log_sum_exp(pull, positive) + _log_sum_exp(push, negative))

    @staticmethod
    def value_and_derivative(
        cosines: Array, positive: Array, negative: Array, margin: float, gamma: float
    ) -> tuple[Array, Array]:
        from ._ranking_kernels import circle

        return circle(cosines, positive, negative, margin, gamma, exact=True)

    @staticmethod
    def value_and_descent(
        cosines: Array, positive: Array, negative: Array, margin: float, gamma: float
    ) -> tuple[Array, Array]:
        from ._ranking_kernels import circle

        return circle(cosines, positive, negative, margin, gamma, exact=False)


def _log_sum_exp(logits: Array, mask: Array) -> Array:
    return np.logaddexp.reduce(logits, axis=1, where=mask, initial=-np.inf)


class ProxyCircle(Circle):
    """`Circle` loss of each row against one learned vector for each class. It needs class labels.

    Parameters
    ----------
    margin : float, default=0.4
        As in `Circle`.
    gamma : float, default=80.0
        As in `Circle`.

    Examples
    --------
    >>> round(ProxyCircle(0.25, gamma=16)([0], [[1, 0]], class_vectors=[[1, 0], [0, 1]]), 4)
    0.1269
    """

    proxies = True
