"""`cv="loo"`: one fold, which trains and tests on all the rows, with held-out predictions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing, get_tags

from .._data.samples import Samples
from .._estimators.path import fit_path, has_path
from .._estimators.supervised import SupervisedEstimator
from .._linear.leave_one_out import NotServedError, mean_weight, require_size
from .._linear.refits import LOSS_SHARE, Needs, held_out_moves, most_refits
from .._linear.training import TOL, parts_of, resources_for
from .._linear.training_path import Solved
from .._task.task import Task
from .._typing import Array
from .._warn import warn
from .candidates import Candidate
from .folds import Fold, Outcome, Side, Split, Trial
from .held_out import HeldOut, KnownRows
from .paths import fit_alphas, is_linear
from .recalibration import Labels, recalibrated
from .wrappers import Params, find_model, tail_of

# Losses are compared on this many groups of rows, or fewer so that a rare class is in each.
N_GROUPS, FEWEST_GROUPS = 10, 5
ROUNDING = 1e-12  # of a fit's scores, in units of the targets' scale


def is_asked_for(cv: Any) -> bool:
    return isinstance(cv, str) and cv == "loo"


def require_support(estimator: Any, params: Params) -> None:
    """Refuse what one fit on all the rows cannot serve, or would leak."""
    model, remedy = find_model(estimator)[0], "Use cv=5"
    if not is_linear(model) or type(model).fit is not SupervisedEstimator.fit:
        cause = f"{type(model).__name__}, only LinearLossClassifier and LinearLossRegressor"
    elif tail_of(estimator) is not model:
        cause = (
            f"a {type(tail_of(estimator)).__module__}.{type(tail_of(estimator)).__name__}, which "
            "may resample the rows or learn from y"
        )
        remedy += ", or scikit-learn's own Pipeline with steps that do neither"
    elif get_tags(estimator).input_tags.pairwise:
        cause = "a precomputed kernel, in which each row is also a column"
    elif "groups" in params:
        cause, remedy = "groups, as it leaves out single rows", "Use cv=GroupKFold()"
    elif model.solver == "sgd" or model.early_stopping or model.tol == 0:
        cause = "a fit that does not run to its optimum"
        remedy += ", or solver='auto' with early_stopping=False and tol=None"
    else:
        return
    raise NotServedError(f"cv='loo' cannot serve {cause}. {remedy}.")


class _Sealed:
    """Goes through a pipeline in the place of y. A step that looks at it is refused."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotServedError(
            "cv='loo' fits the pipeline's steps once, on all the rows, but one of them reads y, "
            "and would leak each row's target into its own prediction. Use cv=5."
        )

    __array__ = __len__ = __iter__ = __getitem__ = __eq__ = __ne__ = _refuse  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as copying and pickling ask for
            raise AttributeError(name)
        self._refuse()


@dataclass(frozen=True)
class WholeFold(Fold):
    """Its models answer for each row as if it had been left out."""

    def fit(self, settings: Params, alphas: Sequence[Any]) -> Iterator[Any]:
        if "auto" in alphas:  # to find a range
            yield from super().fit(settings, alphas)
            return
        reader = clone(tail_of(self.estimator)).set_params(**settings, alpha=alphas[0])
        reader._check_parameters()
        if reader.tol is not None and reader.tol > TOL:  # the steps start from an optimum
            reader.tol = None
        with np.errstate(all="ignore"):
            task, targets, _ = reader._read_task(self.X, self.y, **self.params)
            if task.ordered:
                raise NotServedError("cv='loo' cannot serve an ordinal loss. Use cv=5.")
            if not has_path(task):
                raise NotServedError(
                    f"cv='loo' cannot serve loss {reader.loss!r} here: it needs a convex loss and, "
                    "for a multi-label y, no class_weight. Use cv=5."
                )
            if np.count_nonzero(task.data.weights) < 2:
                raise NotServedError("cv='loo' needs more than 1 sample of any weight.")
            linear_task = reader._linear_task(task, alphas[0])
            require_size(parts_of(linear_task)[0].problem)
        known = KnownRows(self.sides["test"].X)
        share, penalised = 1 - mean_weight(task.data.weights), sum(alpha > 0 for alpha in alphas)
        for path in filter(None, [alphas[:penalised], *([zero] for zero in alphas[penalised:])]):
            weaker = [share * alpha for alpha in path]
            fits = fit_path(reader, task, targets, weaker, True, self.calibrated)
            for alpha, (model, solved) in zip(path, fits):
                model.alpha = model.alpha_ = alpha
                held_out = HeldOut(model, known, np.zeros((len(task.data.weights), task.n_outputs)))
                with np.errstate(all="ignore"), resources_for(linear_task):
                    held_out.trusted = self._leave_out(held_out, task, solved)
                yield held_out

    def _leave_out(self, held_out: HeldOut, task: Task, solved: Solved) -> bool:
        """Enter the moves and the probabilities. Return whether they are within their limits."""
        assert isinstance(task.data, Samples)
        model, weights = held_out.model, task.data.weights
        scores = model.raw_predict(self.X, offset=self.params.get("offset")).astype(float)
        fit_without = partial(self._fit_without, clone(model))
        most = most_refits(solved.runs[0].problem)
        # A parameter that follows y's scale, such as Huber's delta, changes by about the share of
        # the weight that leaves. The steps hold it fixed, so a row with a large share gets a fit.
        heavy = (weights > LOSS_SHARE) & _follows_scale(model)
        if np.count_nonzero(heavy) > most:
            return False
        common = np.zeros(scores.shape)
        if weights[~heavy].any():
            if (found := self._moves(model, task, solved, scores)) is None:
                return False
            held_out.moves, common = found
        for row in np.flatnonzero(heavy).tolist():
            held_out.moves[row] = fit_without(row)[1] - scores[row]
        # What is only the rounding of a constant model's refits must not rank the rows.
        held_out.moves[
            :, np.abs(held_out.moves).max(axis=0) < ROUNDING * task.units.target_scale
        ] = 0
        if not self._needs_calibration(model):
            return True
        labels, moved = _labels(model, task), scores + held_out.moves
        held_out.probabilities = recalibrated(model, moved, common, labels, fit_without, most)
        return held_out.probabilities is not None

    def _moves(self, model: Any, task: Task, solved: Solved, scores: Array) -> Array | None:
        """`held_out_moves` for all the outputs, stacked, in the units of y."""
        units, balanced = np.broadcast_to(task.units.target_scale, task.n_outputs), None
        if getattr(model, "class_weight", None) == "balanced":
            truth = _labels(model, task).truth
            balanced = truth.argmax(axis=1) if np.isin(truth, (0, 1)).all() else None
        moves, first = np.empty((2, *scores.shape)), 0
        for run in solved.runs:
            outputs = slice(first, first := first + run.problem.n_outputs)
            needs = self._needs(model, task, scores, outputs, units[outputs])
            if (own := held_out_moves(run, solved.method, needs, balanced)) is None:
                return None
            moves[..., outputs] = np.array(own) * units[outputs]
        return moves

    def _needs_calibration(self, model: Any) -> bool:
        return is_classifier(model) and self.calibrated and not model.loss_.log_likelihood

    def _needs(self, model: Any, task: Task, scores: Array, outputs: slice, units: Array) -> Needs:
        """What the metrics rest on, for these outputs of the model, whose `scores` are given."""
        response = model._predictor().response
        if not is_classifier(model):
            y = np.broadcast_to(np.asarray(self.y, float).reshape(len(scores), -1), scores.shape)
            y, scores = y[:, outputs], scores[:, outputs]
            return Needs(costs=lambda moves: (response(scores + moves * units) - y) ** 2)
        signs = model.multilabel_ or task.n_outputs == 1
        if all(metric.wants_only_labels for metric in self.sides["test"].metrics.values()):
            return Needs(signs=signs, winner=not signs, losses=False)
        needs = Needs(signs=signs, winner=not signs, ranks=True)
        if not self._needs_calibration(model):
            return needs
        labels = _labels(model, task)
        return needs._replace(costs=lambda moves: labels.log_losses(response(scores + moves)))

    def _fit_without(self, unfitted: Any, row: int) -> tuple[Any, Array]:
        """The model of the other rows, and its scores for this one."""
        n_rows, given = np.shape(self.y)[0], self.params.get("sample_weight")
        weights = np.asarray(1 if given is None else given, float) * (np.arange(n_rows) != row)
        params = self.params | {"sample_weight": weights}
        model = next(fit_alphas(unfitted, self.X, self.y, params, [unfitted.alpha], True))
        return model, model.raw_predict(self.X, offset=params.get("offset"))[row]


def _follows_scale(model: Any) -> bool:
    """Whether a parameter of the loss takes its value from y."""
    loss = model._loss()  # a classifier's is already resolved
    return any(getattr(loss, name) is None for name in loss.relative_defaults)


def _labels(model: Any, task: Task) -> Labels:
    assert isinstance(task.data, Samples)
    return Labels.of(task.data.targets, task.data.weights, len(model.classes_), model.multilabel_)


@dataclass(frozen=True)
class WholeTrial(Trial):
    def prepare(self, split: Split | Fold) -> Fold:
        if isinstance(split, Fold):
            return split
        fold = replace(self, raises=True).preprocess(split, _Sealed())
        return WholeFold(**vars(fold) | {"y": split.y})

    def score(self, fold: Fold, tail: Any, outcome: Outcome) -> None:
        outcome.held_out = tail
        for name, side in fold.sides.items():
            self.score_side(fold, name, side, tail if name == "test" else tail.model, outcome)
        if not tail.trusted:  # NaN, whatever `error_score` is, so that it cannot win
            outcome.scores |= {key: np.nan for key in outcome.scores if key[0] == "test"}

    def group_scores(self, fold: Fold, split: Split, outcomes: list[Outcome], metric: str) -> Array:
        """The outcomes' scores on groups of rows, of shape (outcomes, groups). The groups take the
        place of folds in a paired comparison. NaN where the metric fails on one."""
        whole, quiet = fold.sides["test"], replace(self, raises=False)
        others = [whole.offset, fold.params.get("sample_weight")]
        groups = _groups(KnownRows(whole.X), split.y, others, is_classifier(self.estimator))
        scores = np.full((len(outcomes), len(groups)), np.nan)
        for j, rows in enumerate(groups):
            raw = None if whole.raw is None else _safe_indexing(whole.raw, rows)
            X = _safe_indexing(whole.X, rows)
            side = Side(X, raw, split.targets(rows), split.metrics_on(rows), split.offset(rows))
            for i, outcome in enumerate(outcomes):
                if held_out := outcome.held_out:
                    found = Outcome()
                    quiet.score_side(fold, "test", side, held_out.part(X, rows), found)
                    scores[i, j] = found.scores.get(("test", metric), np.nan)
        return scores


def report_unscored(candidates: Sequence[Candidate], raises: bool) -> None:
    """Name the candidates that have no score. Refuse if that is all of them, or if `raises`."""
    unscored: dict[str, list[str]] = {}
    for candidate in candidates:
        if (held_out := candidate.outcomes[0].held_out) and not held_out.trusted:
            unscored.setdefault(candidate.name, []).append(f"{candidate.alpha:.3g}")
    if not unscored:
        return
    named = "; ".join(f"{name} at alpha {', '.join(alphas)}" for name, alphas in unscored.items())
    message = f"cv='loo' cannot score {named}: too many rows would need a fit of their own."
    if raises or not any(
        c.outcomes[0].held_out and c.outcomes[0].held_out.trusted for c in candidates
    ):
        raise NotServedError(f"{message} Use cv=5.")
    warn(f"{message} Those scores are NaN, and cannot win. Use cv=5 for them.")


def _groups(X: KnownRows, y: Any, others: list[Any], stratified: bool) -> list[Array]:
    """Rows dealt out at random, class by class, into groups of about one size.

    They are first sorted by their contents, in X, y and the `others`, so their order does not show.
    """
    y = y.toarray() if sp.issparse(y) else np.asarray(y)
    arrays = [np.asarray(a).reshape(len(y), -1) for a in (y, *others) if np.ndim(a)]
    keys = [np.unique(column, return_inverse=True)[1] for array in arrays for column in array.T]
    order = np.random.default_rng(0).permutation(np.lexsort([*keys, X.ranks()]))
    fewest = len(y) // 2
    if stratified and y.size == len(y):
        _, classes, counts = np.unique(y.ravel()[order], return_inverse=True, return_counts=True)
        order, fewest = order[np.argsort(classes, kind="stable")], counts.min()
    count = min(max(fewest, FEWEST_GROUPS), N_GROUPS, len(y))
    return [order[first::count] for first in range(count)]
