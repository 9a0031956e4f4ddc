"""The work on the folds: preprocess each once, then fit and score every candidate on it."""

from __future__ import annotations

import time
from collections.abc import Generator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.metrics import accuracy_score
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.parallel import Parallel, delayed

from .._typing import Array
from .candidates import gains_from_warm_start, runs_to_optimum
from .routing import Params, divide, last_step

Path = tuple[Any, list[Any]]  # a loss, and the alphas that one model is taken along
# A warm start ends within `tol` of a fresh one, which can move a row across the boundary. On
# fewer rows than this, that one row would show in the score, and fresh fits are quick anyway.
WARM_ROWS = 2000
# A fresh fit's last step overshoots its tolerance; a warm one may begin just inside it.
WARM_TOL = 1e-5


def _length(value: Any) -> int | None:
    if hasattr(value, "shape"):
        return value.shape[0] if value.shape else None
    if hasattr(value, "__array__"):
        return _length(np.asarray(value))
    sized = hasattr(value, "__len__") and not isinstance(value, str | Mapping)
    return len(value) if sized else None


def plain_labels(y: Any) -> Any:
    """Python objects of one type as a typed array. Splitters and scorers refuse numbers held as
    objects, and sort text held as objects slowly."""
    array = np.asarray(y)
    if array.dtype != object or array.ndim != 1 or len(set(map(type, array))) != 1:
        return y
    return np.array(array.tolist())


def _take(params: Params, rows: Array, n_rows: int | None) -> Params:
    """Cut the parameters that have a value for each row. Validation data stay whole."""
    return {
        key: _safe_indexing(indexable(value)[0], rows)
        if _length(value) == n_rows and not key.endswith("_val")
        else value
        for key, value in params.items()
    }


@dataclass
class Fold:
    """One split, preprocessed. `scored` holds the X, y and scorer's parameters of each side."""

    estimator: Any = None  # its transformers are fitted
    X: Any = None
    y: Any = None
    params: Params = field(default_factory=dict)
    scored: dict[str, tuple[Any, Any, Params]] = field(default_factory=dict)
    error: Exception | None = None


@dataclass
class Outcome:
    """One candidate on one fold. `scores` holds, for each side, a number or a dict of them."""

    scores: dict[str, Any] = field(default_factory=dict)
    fit_time: float = 0.0
    score_time: float = 0.0
    error: Exception | None = None
    fitted: bool = False


@dataclass
class Trial:
    """What is the same for every fold and candidate."""

    estimator: Any
    scorer: Any
    score_whole: bool  # whether the scorer needs the pipeline and raw rows, not just the model
    score_train: bool
    raises: bool

    def prepare(
        self, X: Any, y: Any, params: Params, score_params: Params, train: Array, test: Array
    ) -> Fold:
        """Fit the transformers on the training rows, and apply them to both sides."""
        n_rows, whole = _length(X), clone(self.estimator)
        sides = {"test": test, "train": train} if self.score_train else {"test": test}
        try:
            fitted_on, params = _safe_indexing(X, train), _take(params, train, n_rows)
            targets = _safe_indexing(y, train)
            shown = {side: _safe_indexing(X, rows) for side, rows in sides.items()}
            step = whole
            while isinstance(step, Pipeline):
                head_params, params = divide(step, params)
                if len(step) > 1:
                    head = step[:-1]
                    fitted_on = head.fit_transform(fitted_on, targets, **head_params)
                    step.steps[:-1] = head.steps
                    for key in set(step.transform_input or ()) & set(params):
                        params[key] = head.transform(params[key])
                    if not self.score_whole:
                        shown = {side: head.transform(rows) for side, rows in shown.items()}
                step = step[-1]
        except Exception as error:
            if self.raises:
                raise
            return Fold(error=error)
        scored = {
            side: (shown[side], _safe_indexing(y, rows), _take(score_params, rows, n_rows))
            for side, rows in sides.items()
        }
        return Fold(whole, fitted_on, targets, params, scored)

    def follow(self, fold: Fold, path: Path) -> list[Outcome]:
        """Fit and score one loss at each alpha, from the strongest down."""
        loss, alphas = path
        outcomes = [Outcome(error=fold.error) for _ in alphas]
        if fold.error:
            return outcomes
        blank, model, warm = last_step(fold.estimator)[1], None, False
        large = (_length(fold.y) or 0) >= WARM_ROWS
        for i in sorted(range(len(alphas)), key=alphas.__getitem__, reverse=True):
            outcome, start = outcomes[i], time.perf_counter()
            try:
                # Without a penalty the optimum may not be unique, and the start would show.
                if model is None or not (warm and alphas[i]):
                    model = clone(blank).set_params(loss=clone(loss, safe=False))
                model.alpha = alphas[i]
                model.fit(fold.X, fold.y, **fold.params)
                outcome.fit_time, outcome.fitted = time.perf_counter() - start, True
                start = time.perf_counter()
                judged = _ending_in(fold.estimator, model) if self.score_whole else model
                for side, (X, y, params) in fold.scored.items():
                    outcome.scores[side] = self.scorer(judged, X, y, **params)
                outcome.score_time = time.perf_counter() - start
                if large and not warm and runs_to_optimum(model) and gains_from_warm_start(model):
                    warm = model.warm_start = True
                    if model.coef_.dtype == np.float64:
                        model.tol = min(model.tol or WARM_TOL, WARM_TOL)
            except Exception as error:
                if self.raises:
                    raise
                outcome.error = error
        return outcomes

    def run_fold(self, paths: list[Path], *split: Any) -> list[Outcome]:
        fold = self.prepare(*split)
        return [outcome for path in paths for outcome in self.follow(fold, path)]

    def run(
        self, paths: list[Path], splits: list[tuple[Any, ...]], n_jobs: int | None
    ) -> Generator[list[Outcome]]:
        """Every candidate's outcome, fold by fold. A split is the arguments of `prepare`."""
        try:
            parallel = Parallel(n_jobs, return_as="generator")
        except ValueError:  # a backend that returns everything at the end
            parallel = Parallel(n_jobs)
        if effective_n_jobs(n_jobs) <= len(splits):
            # A whole fold is one task, so its preprocessed rows never travel.
            per_fold, tasks = 1, (delayed(self.run_fold)(paths, *split) for split in splits)
        else:
            folds = Parallel(n_jobs)(delayed(self.prepare)(*split) for split in splits)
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


def accuracy(model: Any, X: Any, y: Any) -> float:
    """`accuracy_score` less its checks of the labels, which take half as long as a warm fit."""
    predicted, labels = model.predict(X), np.asarray(y)
    if labels.ndim != 1 or labels.dtype != predicted.dtype:
        return accuracy_score(y, predicted)
    return float(np.mean(predicted == labels))


def _ending_in(estimator: Any, model: Any) -> Any:
    """The pipeline, or bare estimator, with `model` in the last place."""
    if not isinstance(estimator, Pipeline):
        return model
    name, last = estimator.steps[-1]
    return type(estimator)([*estimator.steps[:-1], (name, _ending_in(last, model))])
