"""Choose a loss by cross-validation, judging each at its own best alpha."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import (
    UNUSED,
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ._estimators.base import Versioned, all_or_nothing
from ._estimators.progress import CallbackSupportMixin, Progress
from ._search import candidates, results
from ._search.folds import Trial, accuracy, plain_labels
from ._search.routing import Params, last_step, model_params, routing_enabled, takes_weights
from ._typing import Array
from .linear import LinearLossClassifier, LinearLossRegressor
from .mlp import MLPLossClassifier, MLPLossRegressor

_MODELS = (LinearLossClassifier, LinearLossRegressor, MLPLossClassifier, MLPLossRegressor)


def _refitted_has(method: str) -> Callable[[Any], bool]:
    def check(search: Any) -> bool:
        if not search.refit:
            raise AttributeError(f"{method} needs refit=True; or fit a model with best_params_.")
        return hasattr(getattr(search, "best_estimator_", search.estimator), method)

    return check


class LossSearchCV(MetaEstimatorMixin, CallbackSupportMixin, Versioned):
    """Cross-validate losses, each at its own best `alpha`, and refit the winner.

    It scores as `GridSearchCV` over `loss` and `alpha` does, with less work: a pipeline's
    transformers are fitted once per fold, on its training rows, and from 2,000 such rows a linear
    model with a smooth convex loss starts each alpha from the solution of the one before.

    Parameters
    ----------
    estimator : estimator
        A classifier or regressor of this package, or a `Pipeline` that ends in one.
    losses : list of str, Loss or callable, default=None
        `None` is "logistic", "hinge", "squared_hinge" and "huber" for a classifier, and
        "squared_error", "huber" and "absolute_error" for a regressor.
    alphas : list of float, default=None
        `None` is what `alpha="auto"` comes to for each loss, times the powers of ten from 1000 to
        0.001 for a linear model, and from 100 to 0.1 for an MLP. The earlier candidate wins a tie.
    cv : int, splitter or iterable of splits, default=None
        As in `GridSearchCV`. `None` is five folds, stratified for a classifier.
    scoring : str, callable, list or dict, default=None
        As in `GridSearchCV`. `None` is accuracy for a classifier and R² for a regressor.
    n_jobs : int, default=None
        The number of joblib workers.
    refit : bool, str or callable, default=True
        Whether to fit the best candidate on all the rows. With several metrics, the name of the
        one that decides. A function gets `cv_results_` and returns the index of its choice.
    error_score : float or "raise", default=nan
        The score of a fit that fails, with a warning. If all fail, the first error is raised.
    return_train_score : bool, default=False
        Whether `cv_results_` also holds scores on the training rows.
    verbose : int, default=0
        1 shows a progress bar, with a step for each fold.

    Attributes
    ----------
    cv_results_ : dict of arrays
        The keys of `GridSearchCV`, and "loss_name". Candidates are in order of loss, then alpha.
        Fit times leave out the preprocessing.
    best_params_ : dict
    best_score_ : float
    best_index_ : int
        The parameters, mean score and place in `cv_results_` of the best candidate.
    best_estimator_ : estimator
    refit_time_ : float
        Under `refit`, the best candidate fitted on all the rows, and the seconds that took.
    metric_ : str
        The metric that ranks candidates, as it is named in `cv_results_`: "score" if there is
        one; of several, the one that `refit` names, or else the first.
    scorer_ : callable
    n_splits_ : int
        The number of folds that were scored. A callback's request to stop leaves out the rest.
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Those of `best_estimator_`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> search = LossSearchCV(LinearLossClassifier(), ["hinge", "logistic"]).fit(X, y)
    >>> sorted(search.summary_.index), search.best_score_ > 0.95
    (['hinge', 'logistic'], True)
    """

    # The search passes these on and uses none itself.
    __metadata_request__fit: ClassVar = {"sample_weight": UNUSED, "groups": UNUSED}
    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}

    def __init__(
        self,
        estimator: Any,
        losses: Any = None,
        alphas: Any = None,
        *,
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        error_score: Any = np.nan,
        return_train_score: bool = False,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.losses = losses
        self.alphas = alphas
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.refit = refit
        self.error_score = error_score
        self.return_train_score = return_train_score
        self.verbose = verbose

    @all_or_nothing
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Run the search. If that fails or is interrupted, the earlier results stay.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of n_samples rows
            Whatever `estimator` takes.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None
            For the final model and the scorer; under metadata routing, for whatever requests it.
        groups : array-like of shape (n_samples,), default=None
            For the splitter.
        **params
            For the `fit` of `estimator`. Those with a value for each row are split with the rows.

        Returns
        -------
        self
        """
        prefix, model = last_step(self.estimator)
        self._check(model, X, y)
        X, y = indexable(X, y)
        targets, scorer = plain_labels(y), check_scoring(self.estimator, self.scoring)
        fit_params, split_params, score_params = self._route(
            scorer, prefix, params | _given(sample_weight=sample_weight, groups=groups)
        )
        losses = candidates.read_losses(self.losses, model)
        if self.alphas is None:
            weights = model_params(self.estimator, fit_params).get("sample_weight")
            paths = [
                (loss, candidates.default_alphas(model, loss, X, y, weights)) for loss in losses
            ]
        else:
            paths = [(loss, candidates.read_alphas(self.alphas)) for loss in losses]
        table = candidates.columns(paths, prefix)
        if not candidates.runs_to_optimum(model):  # each candidate can then be a task of its own
            paths = [(loss, [alpha]) for loss, alphas in paths for alpha in alphas]

        cv = check_cv(self.cv, targets, classifier=is_classifier(model))
        splits = [
            (X, targets, fit_params, score_params, train, test)
            for train, test in cv.split(X, targets, **split_params)
        ]
        if not splits:
            raise ValueError(f"cv={self.cv!r} gave no splits. Pass a number, splitter or list.")
        by_accuracy = self.scoring == "accuracy" or (
            self.scoring is None and type(model).score is LinearLossClassifier.score
        )
        trial = Trial(
            self.estimator,
            accuracy if by_accuracy and not score_params else scorer,
            self._scores_whole(score_params),
            self.return_train_score,
            self.error_score == "raise",
        )
        folds, progress = [], Progress(self, X, y, sample_weight)
        progress.begin(len(splits))
        with closing(trial.run(paths, splits, self.n_jobs)) as outcomes:
            for fold in outcomes:
                folds.append(fold)
                if progress.step(None, "fold"):
                    break
        results.report_failures(folds, self.error_score)
        self.cv_results_ = table | results.tabulate(folds, self.error_score)
        self.scorer_, self.n_splits_, self._prefix = scorer, len(folds), prefix
        self._choose(results.metric_names(folds))

        for name in ("best_estimator_", "refit_time_"):
            self.__dict__.pop(name, None)
        if self.refit:
            best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
            start = time.perf_counter()
            self.best_estimator_ = best.fit(X, y, **fit_params)
            self.refit_time_ = time.perf_counter() - start
        progress.end()
        return self

    def _check(self, model: Any, X: Any, y: Any) -> None:
        flag = bool | np.bool_
        rules = {
            "estimator": (
                isinstance(model, _MODELS),
                f"one of {', '.join(m.__name__ for m in _MODELS)}, or a Pipeline that ends in one",
            ),
            "n_jobs": (isinstance(self.n_jobs, Integral | None), "None or an integer"),
            "refit": (
                isinstance(self.refit, flag | str) or callable(self.refit),
                "True, False, a metric's name or a function",
            ),
            "error_score": (
                isinstance(self.error_score, Real) or str(self.error_score) == "raise",
                "a number or 'raise'",
            ),
            "return_train_score": (isinstance(self.return_train_score, flag), "True or False"),
            "verbose": (isinstance(self.verbose, Integral | flag) and self.verbose >= 0, "0 or 1"),
        }
        for name, (valid, expected) in rules.items():
            if not valid:
                raise ValueError(
                    f"The {name!r} parameter of LossSearchCV must be {expected}; "
                    f"got {getattr(self, name)!r}."
                )
        if isinstance(self.scoring, list | tuple | set | dict):
            self._metric(list(self.scoring))
        if y is None:
            raise ValueError("LossSearchCV requires y to be passed, but the target y is None.")
        if hasattr(X, "__dask_graph__") or hasattr(y, "__dask_graph__"):
            raise ValueError(
                "LossSearchCV does not split a Dask collection. Search on rows in memory; under "
                "joblib.parallel_config(backend='dask') the cluster then shares the fits."
            )

    def _route(self, scorer: Any, prefix: str, params: Params) -> tuple[Params, Params, Params]:
        """The parameters of the estimator's `fit`, of the splitter and of the scorer."""
        if routing_enabled():
            routed = process_routing(self, "fit", **params)
            return (
                dict(routed.estimator.fit),
                dict(routed.splitter.split),
                dict(routed.scorer.score),
            )
        groups, weights = params.pop("groups", None), params.pop("sample_weight", None)
        if weights is None:
            return params, {"groups": groups}, {}
        params[f"{prefix}sample_weight"] = weights
        if self.scoring is None or takes_weights(scorer):
            return params, {"groups": groups}, {"sample_weight": weights}
        warnings.warn(
            f"scoring={self.scoring!r} takes no sample_weight, so the fits are weighted and the "
            "scores are not. Use a scorer that takes it.",
            UserWarning,
            stacklevel=5,
        )
        return params, {"groups": groups}, {}

    def _scores_whole(self, score_params: Params) -> bool:
        """scikit-learn's scorers only ask for predictions. Another may look at anything."""
        if self.scoring is None:
            return routing_enabled() and bool(score_params)  # the pipeline resolves aliases
        scorers = self.scoring.values() if isinstance(self.scoring, dict) else [self.scoring]
        return any(callable(s) and not type(s).__module__.startswith("sklearn.") for s in scorers)

    def _metric(self, metrics: list[str]) -> str:
        if isinstance(self.refit, str) and self.refit in metrics:
            return self.refit
        if len(metrics) == 1 or (metrics and (not self.refit or callable(self.refit))):
            return metrics[0]
        raise ValueError(
            f"With several metrics, refit must be one of {metrics}, False or a function; "
            f"got {self.refit!r}."
        )

    def _choose(self, metrics: list[str]) -> None:
        table, self.metric_ = self.cv_results_, self._metric(metrics)
        ranks = table[f"rank_test_{self.metric_}"]
        index = self.refit(table) if callable(self.refit) else ranks.argmin()
        if not (isinstance(index, Integral) and 0 <= int(index) < len(ranks)):
            raise ValueError(f"refit must return an index below {len(ranks)}; got {index!r}.")
        self.best_index_ = int(index)
        self.best_params_ = table["params"][index]
        self.best_score_ = float(table[f"mean_test_{self.metric_}"][index])

    @property
    def summary_(self) -> Any:
        """A DataFrame with a row for each loss, best first.

        Its columns are `best_alpha`; `mean_score` and `std_score` over the folds at that alpha;
        and `fit_time`, the mean seconds of a fit with that loss.
        """
        check_is_fitted(self)
        return results.summarise_losses(self.cv_results_, self._prefix, self.metric_)

    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    @property
    def classes_(self) -> Array:
        return self._best().classes_

    @property
    def n_features_in_(self) -> int:
        return self._best().n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self._best().feature_names_in_

    @available_if(_refitted_has("predict"))
    def predict(self, X: Any) -> Array:
        """Return the predictions of `best_estimator_`."""
        return self._best().predict(X)

    @available_if(_refitted_has("predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities of `best_estimator_`."""
        return self._best().predict_proba(X)

    @available_if(_refitted_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> Array:
        """Return the log probabilities of `best_estimator_`."""
        return self._best().predict_log_proba(X)

    @available_if(_refitted_has("decision_function"))
    def decision_function(self, X: Any) -> Array:
        """Return the scores of `best_estimator_`."""
        return self._best().decision_function(X)

    @available_if(_refitted_has("score"))
    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """Return the score of `best_estimator_` by the metric that chose it."""
        best, params = self._best(), params | _given(sample_weight=sample_weight)
        if routing_enabled():
            params = process_routing(self, "score", **params).scorer.score
        score = self.scorer_(best, X, plain_labels(y), **params)
        return score[self.metric_] if isinstance(score, dict) else score

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routes of metadata to the estimator, the scorer and the splitter."""
        to_scorer = MethodMapping().add(caller="fit", callee="score")
        return (
            MetadataRouter(owner=type(self).__name__)
            .add(
                estimator=self.estimator,
                method_mapping=MethodMapping().add(caller="fit", callee="fit"),
            )
            .add(
                scorer=check_scoring(self.estimator, self.scoring),
                method_mapping=to_scorer.add(caller="score", callee="score"),
            )
            .add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        )

    def __sklearn_is_fitted__(self) -> bool:
        return "cv_results_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags, model = super().__sklearn_tags__(), last_step(self.estimator)[1]
        if isinstance(model, _MODELS):
            inner = deepcopy(get_tags(model))
            tags.estimator_type, tags.target_tags = inner.estimator_type, inner.target_tags
            tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
            tags.input_tags = deepcopy(get_tags(self.estimator).input_tags)
        return tags


def _given(**params: Any) -> Params:
    return {name: value for name, value in params.items() if value is not None}
