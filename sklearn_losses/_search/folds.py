"""The work on the folds: preprocess each once, then fit and score every candidate on it."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp
from joblib import effective_n_jobs
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.parallel import Parallel, delayed

from .._linear.leave_one_out import NotServedError
from .._typing import Array
from .held_out import HeldOut
from .paths import fit_alphas
from .scoring import Metric
from .wrappers import (
    Params,
    Recorder,
    find_model,
    reach_model,
    tail_of,
    to_tail,
    with_offset,
    with_tail,
)

Path = tuple[Any, list[Any]]  # a loss, and the alphas that one model is taken along


def length(value: Any) -> int | None:
    if hasattr(value, "shape"):
        return value.shape[0] if value.shape else None
    if hasattr(value, "__array__"):
        return length(np.asarray(value))
    sized = hasattr(value, "__len__") and not isinstance(value, str | Mapping)
    return len(value) if sized else None


@dataclass(frozen=True)
class Split:
    """All the data, and the rows of one fold."""

    X: Any
    y: Any
    params: Params  # of the estimator's `fit`
    offsets: Any  # the one among those that is the model's offset, if any
    metrics: dict[str, Metric]
    train: Array
    test: Array
    pairwise: bool  # whether X is a kernel, with a column for each row

    def features(self, rows: Array) -> Any:
        if not self.pairwise:
            return _safe_indexing(self.X, rows)
        return (self.X if sp.issparse(self.X) else np.asarray(self.X))[np.ix_(rows, self.train)]

    def targets(self, rows: Array) -> Any:
        return _safe_indexing(self.y, rows)

    def cut(self, params: Params, rows: Array) -> Params:
        """Cut the parameters that have a value for each row. Validation data stay whole."""
        return {
            key: _safe_indexing(indexable(value)[0], rows)
            if length(value) == length(self.X) and not key.endswith("_val")
            else value
            for key, value in params.items()
        }

    def offset(self, rows: Array) -> Any:
        return self.cut({"offset": self.offsets}, rows)["offset"]

    def metrics_on(self, rows: Array) -> dict[str, Metric]:
        return {
            name: replace(metric, params=self.cut(metric.params, rows), offset=self.offset(rows))
            for name, metric in self.metrics.items()
        }


@dataclass(frozen=True)
class Side:
    """The test or training rows of a fold, ready to be scored."""

    X: Any  # as it reaches the estimator's tail
    raw: Any  # as it was given, if a metric needs that
    y: Any
    metrics: dict[str, Metric]
    offset: Any


@dataclass(frozen=True)
class Fold:
    """One split, preprocessed. X, y and `params` are what the estimator's tail is fitted on."""

    estimator: Any = None  # the steps before its tail are fitted
    X: Any = None
    y: Any = None
    params: Params = field(default_factory=dict)
    sides: dict[str, Side] = field(default_factory=dict)
    error: Exception | None = None

    @property
    def calibrated(self) -> bool:
        """Whether the models' probabilities may be asked for."""
        return any(metric.wants_probabilities for metric in self.sides["test"].metrics.values())

    def fit(self, settings: Params, alphas: Sequence[Any]) -> Iterator[Any]:
        """Yield the tail fitted at each alpha, with these other settings of its model."""
        tail = tail_of(self.estimator)
        model, prefix, _ = find_model(tail)
        if tail is model:
            model = clone(model).set_params(**settings)
            yield from fit_alphas(model, self.X, self.y, self.params, alphas, self.calibrated)
            return
        for alpha in alphas:
            named = {prefix + name: value for name, value in (settings | {"alpha": alpha}).items()}
            X, y = for_one_use(tail, (self.X, self.y))
            yield clone(tail).set_params(**named).fit(X, y, **self.params)


@dataclass
class Outcome:
    """One candidate on one fold. What failed has no entry in `scores`."""

    scores: dict[tuple[str, str], float] = field(default_factory=dict)  # by side and metric
    row_losses: Array | None = None  # of the test rows
    fit_time: float = 0.0
    score_time: float = 0.0
    fit_error: Exception | None = None
    score_errors: list[Exception] = field(default_factory=list)
    returned_dict: bool = False  # whether one scorer gave several metrics
    held_out: HeldOut | None = None  # under cv="loo"


@dataclass(frozen=True)
class Trial:
    """What is the same for every fold and candidate."""

    estimator: Any
    score_train: bool
    raises: bool
    n_jobs: int | None

    def prepare(self, split: Split | Fold) -> Fold:
        if isinstance(split, Fold):
            return split
        return self.preprocess(split, split.targets(split.train))

    def preprocess(self, split: Split, y: Any) -> Fold:
        """Fit the shared steps on the training rows, whose targets are y, and apply them to the
        rows to be scored."""
        estimator, train = clone(self.estimator), split.train
        tail = tail_of(estimator)
        recorder, sides = Recorder(tail), {}
        needs_raw = not all(metric.only_predicts for metric in split.metrics.values())
        try:
            fitted = with_tail(estimator, recorder)
            fitted.fit(split.features(train), y, **split.cut(split.params, train))
            for name, rows in [("test", split.test), ("train", train)][: 1 + self.score_train]:
                X = to_tail(fitted, split.features(rows))
                raw = split.features(rows) if needs_raw else None
                sides[name] = Side(
                    X, raw, split.targets(rows), split.metrics_on(rows), split.offset(rows)
                )
        except Exception as error:
            if self.raises:
                raise
            return Fold(error=error)
        return Fold(with_tail(fitted, tail), *recorder.arguments_, sides)

    def follow(self, fold: Fold, path: Path) -> list[Outcome]:
        """Fit and score one loss at each alpha, from the strongest down."""
        loss, alphas = path
        outcomes = [Outcome(fit_error=fold.error) for _ in alphas]
        if fold.error:
            return outcomes
        order = sorted(range(len(alphas)), key=alphas.__getitem__, reverse=True)
        tails = None
        for done, i in enumerate(order):
            outcome, start = outcomes[i], time.perf_counter()
            try:
                tails = tails or fold.fit({"loss": loss}, [alphas[j] for j in order[done:]])
                tail = next(tails)
            except Exception as error:
                if self.raises or isinstance(error, NotServedError):
                    raise
                outcome.fit_error, tails = error, None  # the path begins anew at the next alpha
                continue
            outcome.fit_time = time.perf_counter() - start
            self.score(fold, tail, outcome)
            outcome.score_time = time.perf_counter() - start - outcome.fit_time
            test = fold.sides["test"]
            with suppress(Exception):  # rows that cannot be predicted were reported by `score`
                judged = with_offset(tail, test.offset)
                outcome.row_losses = _row_losses(judged, for_one_use(tail, test.X), test.y)
        return outcomes

    def score(self, fold: Fold, tail: Any, outcome: Outcome) -> None:
        for name, side in fold.sides.items():
            self.score_side(fold, name, side, tail, outcome)

    def score_side(
        self, fold: Fold, side_name: str, side: Side, tail: Any, outcome: Outcome
    ) -> None:
        """Enter each metric. One that fails does not stop the others."""
        for name, metric in side.metrics.items():
            judged, X = tail, side.X
            if not metric.only_predicts:
                judged, X = with_tail(fold.estimator, tail), side.raw
            try:
                found = metric(judged, for_one_use(judged, X), side.y)
                outcome.returned_dict = isinstance(found, dict)
                for key, score in (found if outcome.returned_dict else {name: found}).items():
                    outcome.scores[side_name, key] = float(score)
            except Exception as error:
                if self.raises:
                    raise
                outcome.score_errors.append(error)

    def run_fold(self, split: Split | Fold, paths: list[Path]) -> list[Outcome]:
        fold = self.prepare(split)
        return [outcome for path in paths for outcome in self.follow(fold, path)]

    def run(self, splits: Sequence[Split | Fold], paths: list[Path]) -> Generator[list[Outcome]]:
        """Every candidate's outcome, fold by fold."""
        try:
            parallel = Parallel(self.n_jobs, return_as="generator")
        except ValueError:  # a backend that returns everything at the end
            parallel = Parallel(self.n_jobs)
        if effective_n_jobs(self.n_jobs) <= len(splits):
            # A whole fold is one task, so its preprocessed rows never travel.
            per_fold, tasks = 1, (delayed(self.run_fold)(split, paths) for split in splits)
        else:
            folds = Parallel(self.n_jobs)(delayed(self.prepare)(split) for split in splits)
            per_fold = len(paths)
            tasks = (delayed(self.follow)(fold, path) for fold in folds for path in paths)
        results = iter(parallel(tasks))
        try:
            while parts := list(islice(results, per_fold)):
                yield [outcome for part in parts for outcome in part]
        finally:
            if isinstance(results, Generator):  # closing it would warn of the tasks left unused
                with suppress(CancelledError):
                    results.throw(CancelledError)


def for_one_use(estimator: Any, data: Any) -> Any:
    """A bare model leaves its data alone. A wrapper's steps may write into them (`copy=False`)."""
    return data if find_model(estimator)[0] is estimator else deepcopy(data)


def _row_losses(tail: Any, X: Any, y: Any) -> Array:
    """Each row's loss, which is NaN for a class that the model was not trained on."""
    model, X, y = reach_model(tail, X, y)
    try:
        return model.loss_samples(X, y)
    except ValueError:
        if not is_classifier(model):
            raise
    labels = np.ravel(y)
    known = np.isin(labels, model.classes_)
    return np.where(
        known, model.loss_samples(X, np.where(known, labels, model.classes_[0])), np.nan
    )
