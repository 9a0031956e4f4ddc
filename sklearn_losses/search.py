"""Choose a loss by cross-validation, judging each at its own best alpha."""

from __future__ import annotations

import time
from copy import deepcopy
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import (
    UNUSED,
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ._estimators.base import all_or_nothing
from ._estimators.progress import CallbackSupportMixin, Progress
from ._estimators.saving import Versioned
from ._input.labels import plain_labels
from ._search import candidates, leave_one_out, results
from ._search.arguments import MODELS, check_arguments, deciding_metric
from ._search.comparison import split_scores, standard_error
from ._search.constant import constant_scores, warn_if_uninformative
from ._search.folds import Split, Trial
from ._search.refitted import RefittedMixin, refitted_has
from ._search.schedule import Schedule
from ._search.scoring import (
    OWN_LOSS,
    SINGLE,
    Metric,
    is_own_loss,
    is_several,
    neg_loss,
    read_scorers,
    routing_scorer,
    single_name,
)
from ._search.splits import divide_among_scorers, make_splits, routing_enabled
from ._search.wrappers import Params, find_model, names_of, value_in, with_offset
from ._typing import Array
from ._warn import warn


class LossSearchCV(RefittedMixin, MetaEstimatorMixin, CallbackSupportMixin, Versioned):
    """Cross-validate losses, each at its own best `alpha`, and refit the winner.

    It scores as `GridSearchCV` over `loss` and `alpha` does, with less work: the candidates share
    a pipeline's transformers, which are fitted on each fold's training rows, and a linear model's
    alphas are fitted as one path.

    Parameters
    ----------
    estimator : estimator
        A classifier or regressor of this package, alone or in any nest of `Pipeline`s
        (imbalanced-learn's too) and `TransformedTargetRegressor`s.
    losses : list of str, Loss or callable, default=None
        `None` is "logistic", "hinge", "squared_hinge" and "huber" for a classifier, and
        "squared_error", "huber" and "absolute_error" for a regressor. A regressor that was given
        any other loss, such as a quantile, keeps it, and only its alpha is searched. So does any
        model under `scoring="neg_loss"`. A classifier's ordinal loss is tried beside the four.
    alphas : list of float, default=None
        `None` is powers of ten times what `alpha="auto"` comes to: for a linear model, from a
        constant model to a nearly unpenalised one; for a plain MLP, from 100 to 0.1. An MLP
        with curves takes 4 to 0.5 times its tuned alpha. A loss's range then widens while its
        score is best, and still rising, at an end. The earlier candidate wins a tie, but among one
        loss's default alphas, that with the lowest held-out loss.
    cv : int, splitter, iterable of splits or "loo", default=None
        As in `GridSearchCV`. `None` is five folds, stratified for a classifier. "loo" scores the
        pooled leave-one-out predictions of a linear model with a convex loss, as one split. They
        are approximated from one fit for each alpha, with refits for the rows that are in doubt.
        A candidate that would need too many gets NaN, with a warning.
    scoring : str, callable, list or dict, default=None
        As in `GridSearchCV`, or "neg_loss" for minus the mean of the model's own loss. `None` is
        accuracy for a classifier and R² for a regressor, but "neg_loss" for a regressor that keeps
        its loss.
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
        Fit times leave out the shared preprocessing.
    best_params_ : dict
    best_score_ : float
    best_index_ : int
        The parameters, mean score and place in `cv_results_` of the best candidate. The parameters
        include `feature_curves=True` for an MLP whose default fit takes curves.
    best_estimator_ : estimator
    refit_time_ : float
        Under `refit`, the best candidate fitted on all the rows, and the seconds that took.
    metric_ : str
        The metric that ranks candidates, as it is named in `cv_results_`: "score" if there is
        one; of several, the one that `refit` names, or else the first.
    constant_score_ : float
        The mean score, by that metric, of a model that ignores X. NaN if it cannot be scored.
    row_losses_ : ndarray of shape (n_samples,)
        Each row's loss under the best candidate while the row was held out, without weights. It
        is the mean if several folds held the row out, and NaN if none did or if the model had not
        met its class. The largest point to wrong labels.
    scorer_ : callable or dict
        With a list or dict as `scoring`, a scorer for each metric.
    multimetric_ : bool
        Whether `scoring` named or returned several metrics.
    n_splits_ : int
        The number of folds that were scored. A callback's request to stop leaves out the rest.
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Those of `best_estimator_`.

    See Also
    --------
    sklearn_losses.plot.search_scores : Draw each loss's score against alpha.
    sklearn.model_selection.GridSearchCV : Search over any other parameters.

    References
    ----------
    Nadeau, C. and Bengio, Y. (2003). "Inference for the generalization error." The test behind
    `p_value`.

    Rad, K. R. and Maleki, A. (2020). "A scalable estimate of the out-of-sample prediction error via
    approximate leave-one-out cross-validation." The method behind `cv="loo"`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_losses import LinearLossClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> search = LossSearchCV(LinearLossClassifier(), ["hinge", "logistic"]).fit(X, y)
    >>> sorted(search.summary_.index), search.best_score_ > 0.95
    (['hinge', 'logistic'], True)
    """

    # The search passes these on and uses none itself.
    __metadata_request__fit: ClassVar = {
        "sample_weight": UNUSED,
        "groups": UNUSED,
        "offset": UNUSED,
    }
    __metadata_request__score: ClassVar = {"sample_weight": UNUSED, "offset": UNUSED}
    __metadata_request__predict: ClassVar = {"offset": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"offset": UNUSED}
    __metadata_request__predict_log_proba: ClassVar = {"offset": UNUSED}
    __metadata_request__decision_function: ClassVar = {"offset": UNUSED}
    _group_scores: Array | None = None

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
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        offset: Any = None,
        **params: Any,
    ) -> Self:
        """Run the search. If that fails or is interrupted, the earlier results stay.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of n_samples rows
            Whatever `estimator` takes.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Targets, as `estimator` takes them.
        sample_weight : array-like of shape (n_samples,), default=None
            For the final model and the scorer; under metadata routing, for whatever requests it.
        groups : array-like of shape (n_samples,), default=None
            For the splitter.
        offset : array-like of n_samples rows, default=None
            For the model, whenever it is fitted or scored. It is split with the rows.
        **params
            For the `fit` of `estimator`. Those with a value for each row are split with the rows.

        Returns
        -------
        self
            The fitted estimator.
        """
        model, prefix, _ = find_model(self.estimator)
        check_arguments(self, model, X, y)
        X, y = indexable(X, y)
        scoring = self._scoring()
        losses = candidates.read_losses(self.losses, model, is_own_loss(scoring))
        alphas = None if self.alphas is None else candidates.read_alphas(self.alphas)
        scorers = read_scorers(self.estimator, scoring)
        params |= _given(sample_weight=sample_weight, groups=groups, offset=offset)
        if loo := leave_one_out.is_asked_for(self.cv):
            leave_one_out.require_support(self.estimator, params)
        splits = make_splits(self, X, plain_labels(y), scoring, scorers, params)

        kind, raises = leave_one_out.WholeTrial if loo else Trial, self.error_score == "raise"
        trial = kind(self.estimator, self.return_train_score, raises, self.n_jobs)
        schedule = Schedule(trial, [trial.prepare(splits[0])] if loo else splits, losses, alphas)
        validation = {name: value for name, value in params.items() if name.endswith("_val")}
        progress = Progress(self, X, y, sample_weight, **validation)
        progress.begin(len(splits))
        finished = schedule.run(stop=lambda: progress.step(None, "fold"))
        outcomes = results.outcomes_of(schedule.candidates)
        results.require_a_score(outcomes)
        metrics = results.metric_names(list(scorers), outcomes)
        self.metric_ = deciding_metric(self.refit, metrics)
        if len(losses) > 1 and scorers.get(self.metric_) is neg_loss:
            warn(
                f"scoring={OWN_LOSS!r} judges each loss by its own value. That tunes its alpha, "
                "but cannot say which loss is best. Pass one loss, or choose by another metric."
            )
        if alphas is None and finished:
            schedule.widen(self.metric_)

        tried = schedule.candidates
        splits = splits[: len(tried[0].outcomes)]
        results.report_failures(results.outcomes_of(tried), self.error_score)
        leave_one_out.report_unscored(tried, raises)
        sides = ["test", "train"] if self.return_train_score else ["test"]
        self.cv_results_ = results.tabulate(tried, prefix, sides, metrics, self.error_score)
        for candidate in self.cv_results_["params"]:
            candidate.update(schedule.settings)
        self.scorer_ = scorers if is_several(self.scoring) else scorers[SINGLE]
        self.multimetric_ = is_several(self.scoring) or any(o.returned_dict for o in outcomes)
        self.n_splits_, self._prefix = len(splits), prefix
        self._metric_names = self._name_metrics(metrics)
        self._test_to_train = sum(len(s.test) for s in splits) / sum(len(s.train) for s in splits)
        # A default range starts at a nearly constant model, whose probabilities say nothing even
        # where its accuracy ties with the best. The held-out loss tells the two apart.
        self._rank_losses(results.held_out_losses(tried) if alphas is None else None)
        self._choose()
        self._group_scores = None
        if isinstance(trial, leave_one_out.WholeTrial):
            self._compare_on_groups(trial, schedule, splits[0])
        self.row_losses_ = results.row_losses(tried[self.best_index_], splits, np.shape(y)[0])
        constant = constant_scores(self.estimator, losses, splits, self.metric_)
        self.constant_score_ = float(constant.mean())
        top = self.cv_results_[f"mean_test_{self.metric_}"][self._best_of_each_loss[0]]
        error = standard_error(self._paired_scores()[0] - constant, self._test_to_train)
        warn_if_uninformative(
            self, self._metric_names[self.metric_], top, self.constant_score_, error
        )

        for name in ("best_estimator_", "refit_time_"):
            self.__dict__.pop(name, None)
        if self.refit:
            best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
            start = time.perf_counter()
            self.best_estimator_ = best.fit(X, y, **splits[0].params)
            self.refit_time_ = time.perf_counter() - start
            # Callbacks see this view, because their scorers pass no offset.
            progress.end(lambda: {"best_estimator_": with_offset(best, splits[0].offsets)})
        else:
            progress.end()
        return self

    def _scoring(self) -> Any:
        """`scoring`, or the default where that is not the estimator's `score`."""
        model = find_model(self.estimator)[0]
        own = isinstance(model, MODELS) and candidates.keeps_own_loss(self.losses, model)
        return OWN_LOSS if self.scoring is None and own else self.scoring

    def _name_metrics(self, metrics: list[str]) -> dict[str, str]:
        """What `summary_` and the plot call each metric of `cv_results_`."""
        if self.multimetric_ or isinstance(self.scorer_, dict):
            return {metric: metric for metric in metrics}
        return {SINGLE: single_name(self.estimator, self.scoring, self.scorer_)}

    def _rank_losses(self, tie_breaks: Array | None) -> None:
        names, ranks = self.cv_results_["loss_name"], self.cv_results_[f"rank_test_{self.metric_}"]
        self._best_of_each_loss = results.best_of_each_loss(names, ranks, tie_breaks)

    def _choose(self) -> None:
        table, count = self.cv_results_, len(self.cv_results_["params"])
        index = self.refit(table) if callable(self.refit) else self._best_of_each_loss[0]
        if not (isinstance(index, Integral) and 0 <= int(index) < count):
            raise ValueError(f"refit must return an index below {count}; got {index!r}.")
        self.best_index_ = int(index)
        self.best_params_ = table["params"][index]
        self.best_score_ = float(table[f"mean_test_{self.metric_}"][index])

    def _compare_on_groups(
        self, trial: leave_one_out.WholeTrial, schedule: Schedule, split: Split
    ) -> None:
        """With one split, the spread of a score comes from groups of its rows."""
        best, outcomes = self._best_of_each_loss, results.outcomes_of(schedule.candidates)
        fold = trial.prepare(schedule.folds[0])
        scores = trial.group_scores(fold, split, [outcomes[i] for i in best], self.metric_)
        pooled = self.cv_results_[f"mean_test_{self.metric_}"][best, None]
        self._group_scores = scores - scores.mean(axis=1, keepdims=True) + pooled
        self._test_to_train = 0.0  # each held-out row is a vanishing share of its training rows

    def _paired_scores(self) -> Array:
        """Those of each loss's best candidate, on each fold or group of rows."""
        if self._group_scores is not None:
            return self._group_scores
        return split_scores(self.cv_results_, self.metric_, self.n_splits_)[self._best_of_each_loss]

    @property
    def summary_(self) -> Any:
        """A DataFrame with a row for each loss at its best alpha, best first.

        Its columns are `best_alpha`; `mean_score` and `std_score` over the folds; `fit_time`, the
        mean seconds of a fit with that loss; the mean of each metric, under its name; `gain`, the
        mean score less `constant_score_`; `p_value`, of a paired t-test against the first row on
        the folds' scores (with `cv="loo"`, those of ten groups of rows); and `distinguishable`,
        whether that is below 0.05.
        """
        from ._search.summary import summarise_losses

        check_is_fitted(self)
        return summarise_losses(
            self.cv_results_,
            self._best_of_each_loss,
            prefix=self._prefix,
            metric=self.metric_,
            metric_names=self._metric_names,
            paired_scores=self._paired_scores(),
            test_to_train=self._test_to_train,
            constant_score=self.constant_score_,
        )

    @available_if(refitted_has("score"))
    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, **params: Any
    ) -> float:
        """Return the score of `best_estimator_` by the metric that chose it.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of n_samples rows
            Whatever `estimator` takes.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the score.
        offset : array-like of n_samples rows, default=None
            Added to the scores. A search that was fitted with one needs one.
        **params
            For the scorer.

        Returns
        -------
        score : float
            Higher is better.
        """
        best, params = self._best(), params | _given(sample_weight=sample_weight)
        key = self.metric_ if isinstance(self.scorer_, dict) else SINGLE
        scorer = self.scorer_[key] if isinstance(self.scorer_, dict) else self.scorer_
        if routing_enabled():
            # Scorers take no offset, so it also goes by the name that it had in `fit`.
            names = names_of("offset", self.estimator, "score")
            names |= names_of("offset", self.estimator, "fit")
            offset = value_in(params, names) if offset is None else offset
            wanted = self.get_metadata_routing().consumes("score", params)
            params = {name: params[name] for name in params if name in wanted or name not in names}
            routed = process_routing(self, "score", **params)
            params = divide_among_scorers(self.estimator, self._scoring(), routed.scorer.score)[key]
        score = Metric(scorer, params, offset=offset)(best, X, plain_labels(y))
        return score[self.metric_] if isinstance(score, dict) else score

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routes of metadata to the estimator, the scorer and the splitter.

        Returns
        -------
        routing : MetadataRouter
            For `fit` and `score`.
        """
        to_scorer, to_estimator = MethodMapping().add(caller="fit", callee="score"), MethodMapping()
        for method in "fit", "predict", "predict_proba", "predict_log_proba", "decision_function":
            to_estimator.add(caller=method, callee=method)
        return (
            MetadataRouter(owner=type(self).__name__)
            .add(estimator=self.estimator, method_mapping=to_estimator)
            .add(
                scorer=routing_scorer(self.estimator, self._scoring()),
                method_mapping=to_scorer.add(caller="score", callee="score"),
            )
            .add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "cv_results_" in state and "multimetric_" not in state:
            # Format 1 kept neither the constant model's score, the folds' sizes nor row losses.
            ranks = [key for key in self.cv_results_ if key.startswith("rank_test_")]
            metrics = [key.removeprefix("rank_test_") for key in ranks]
            self.multimetric_ = metrics != [SINGLE]
            if is_several(self.scoring):
                self.scorer_ = read_scorers(self.estimator, self.scoring)
            self._metric_names = self._name_metrics(metrics)
            self._rank_losses(None)
            self.constant_score_, self._test_to_train = np.nan, 1 / max(self.n_splits_ - 1, 1)

    def __sklearn_is_fitted__(self) -> bool:
        return "cv_results_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags, model = super().__sklearn_tags__(), find_model(self.estimator)[0]
        if isinstance(model, MODELS):
            inner = deepcopy(get_tags(model))
            tags.estimator_type, tags.target_tags = inner.estimator_type, inner.target_tags
            tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
            tags.input_tags = deepcopy(get_tags(self.estimator).input_tags)
        return tags


def _given(**params: Any) -> Params:
    return {name: value for name, value in params.items() if value is not None}
