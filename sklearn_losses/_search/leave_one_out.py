"""`cv="loo"`: one fold, which trains and tests on all the rows, with held-out predictions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing, get_tags

from .._estimators.path import fit_path, has_path
from .._estimators.supervised import SupervisedEstimator
from .._linear.leave_one_out import NotServedError, mean_weight, require_size
from .._linear.refits import Needs, hold_out_each_row
from .._training.linear import parts_of, resources_for
from .._typing import Array
from .folds import Fold, Outcome, Side, Split, Trial
from .held_out import HeldOut, KnownRows
from .paths import is_linear, unfitted_copy
from .wrappers import Params, find_model, tail_of

# Losses are compared on this many groups of rows, or fewer so that a rare class is in each.
N_GROUPS, FEWEST_GROUPS = 10, 5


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
        reader = unfitted_copy(tail_of(self.estimator), alphas[0])
        vars(reader).update(settings)
        with np.errstate(all="ignore"):
            task, targets, _ = reader._read_task(self.X, self.y, **self.params)
            if not has_path(task):
                raise NotServedError(
                    f"cv='loo' cannot serve loss {reader.loss!r} here: it needs a convex loss and, "
                    "for a multi-label y, no class_weight. Use cv=5."
                )
            if np.count_nonzero(task.data.weights) < 2:
                raise NotServedError("cv='loo' needs more than 1 sample of any weight.")
            linear_task = reader._linear_task(task, alphas[0])
            require_size(parts_of(linear_task)[0].problem)
        needs = self._needs(reader, task.n_outputs, targets.attributes.get("multilabel_", False))
        known = KnownRows(self.sides["test"].X)
        share, penalised = 1 - mean_weight(task.data.weights), sum(alpha > 0 for alpha in alphas)
        for path in filter(None, [alphas[:penalised], *([zero] for zero in alphas[penalised:])]):
            weaker = [share * alpha for alpha in path]
            fits = fit_path(reader, task, targets, weaker, True, self.calibrated)
            for alpha, (model, solved) in zip(path, fits):
                with np.errstate(all="ignore"), resources_for(linear_task):
                    found = [hold_out_each_row(run, solved.method, needs) for run in solved.runs]
                model.alpha = model.alpha_ = alpha
                moves = np.hstack([each.moves for each in found]) * task.units.target_scale
                trusted = all(each.trusted for each in found)
                yield HeldOut(model, known, moves, trusted).stand_in()

    def _needs(self, model: Any, n_outputs: int, multilabel: bool) -> Needs:
        if not is_classifier(model):
            return Needs()
        only_labels = all(
            metric.wants_only_labels for metric in self.sides["test"].metrics.values()
        )
        signs = multilabel or n_outputs == 1
        return Needs(signs=signs, winner=not signs, losses=not only_labels)


@dataclass(frozen=True)
class WholeTrial(Trial):
    def prepare(self, split: Split | Fold) -> Fold:
        if isinstance(split, Fold):
            return split
        fold = replace(self, raises=True).preprocess(split, _Sealed())
        return WholeFold(**vars(fold) | {"y": split.y})

    def score(self, fold: Fold, tail: Any, outcome: Outcome) -> None:
        outcome.held_out = held_out = tail._predictor
        for name, side in fold.sides.items():
            model = tail if name == "test" else held_out.model
            self.score_side(fold, name, side, model, outcome)

    def group_scores(self, fold: Fold, split: Split, outcomes: list[Outcome], metric: str) -> Array:
        """The outcomes' scores on groups of rows, of shape (outcomes, groups). The groups take the
        place of folds in a paired comparison. NaN where the metric fails on one."""
        whole, quiet = fold.sides["test"], replace(self, raises=False)
        groups = _groups(split.y, is_classifier(self.estimator))
        scores = np.full((len(outcomes), len(groups)), np.nan)
        for j, rows in enumerate(groups):
            raw = None if whole.raw is None else _safe_indexing(whole.raw, rows)
            X = _safe_indexing(whole.X, rows)
            side = Side(X, raw, split.targets(rows), split.metrics_on(rows), split.offset(rows))
            known = KnownRows(X)
            for i, outcome in enumerate(outcomes):
                if held_out := outcome.held_out:
                    part, found = (
                        replace(held_out, rows=known, moves=held_out.moves[rows]),
                        Outcome(),
                    )
                    quiet.score_side(fold, "test", side, part.stand_in(), found)
                    scores[i, j] = found.scores.get(("test", metric), np.nan)
        return scores


def _groups(y: Any, stratified: bool) -> list[Array]:
    """Rows dealt out in turn, class by class, into groups of about one size."""
    y = np.asarray(y)
    order, fewest = np.random.default_rng(0).permutation(len(y)), len(y) // 2
    if stratified and y.size == len(y):
        _, classes, counts = np.unique(y.ravel()[order], return_inverse=True, return_counts=True)
        order, fewest = order[np.argsort(classes, kind="stable")], counts.min()
    count = min(max(fewest, FEWEST_GROUPS), N_GROUPS, len(y))
    return [order[first::count] for first in range(count)]
