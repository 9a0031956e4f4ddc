"""The order of a search's work: a first range of alphas on every fold, then any widening."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from . import ranges
from .candidates import Candidate, loss_names
from .folds import Fold, Split, Trial
from .paths import is_linear, runs_to_optimum
from .results import fold_scores
from .wrappers import find_model, tail_of


class Schedule:
    """The candidates of each loss, and the folds that they are tried on."""

    def __init__(
        self,
        trial: Trial,
        splits: Sequence[Split | Fold],
        losses: list[Any],
        alphas: list[float] | None,
    ) -> None:
        self.trial = trial
        self.folds: list[Split | Fold] = list(splits)
        self.settings = self._shared_settings(losses[0])
        self.by_loss = [
            [Candidate(name, loss, alpha) for alpha in alphas or self._first_range(loss)]
            for name, loss in zip(loss_names(losses), losses)
        ]

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for path in self.by_loss for candidate in path]

    def _shared_settings(self, loss: Any) -> dict[str, Any]:
        """What every candidate sets besides its loss and alpha, so that it is the network that a
        default fit would take. The trial and its folds are given those settings."""
        model, prefix, _ = find_model(self.trial.estimator)
        if is_linear(model):
            return {}
        self.folds[0] = first = self.trial.prepare(self.folds[0])
        if first.error or not ranges.takes_curves(first, loss):
            return {}
        settings = {f"{prefix}feature_curves": True}
        estimator = clone(self.trial.estimator).set_params(**settings)
        self.trial = replace(self.trial, estimator=estimator)
        first.estimator.set_params(**settings)  # the fold's own copy
        return settings

    def _first_range(self, loss: Any) -> list[Any]:
        """The range from the first fold on which the loss can be fitted."""
        self.folds[0] = self.trial.prepare(self.folds[0])  # kept, so that it is prepared once
        for split in self.folds:
            fold = self.trial.prepare(split)
            if not fold.error and (alphas := ranges.first_range(fold, loss)):
                return alphas
        return ["auto"]

    def run(self, stop: Callable[[], bool]) -> bool:
        """Try every candidate, fold by fold, until `stop`. Return whether all the folds ran."""
        return self._run(self.by_loss, stop)

    def _run(self, paths: list[list[Candidate]], stop: Callable[[], bool] = lambda: False) -> bool:
        candidates = [candidate for path in paths for candidate in path]
        if not runs_to_optimum(tail_of(self.trial.estimator)):
            paths = [[candidate] for candidate in candidates]  # each can be a task of its own
        tasks = [(path[0].loss, [candidate.alpha for candidate in path]) for path in paths]
        with closing(self.trial.run(self.folds, tasks)) as folds:
            for outcomes in folds:
                for candidate, outcome in zip(candidates, outcomes, strict=True):
                    candidate.outcomes.append(outcome)
                if stop():
                    return False
        return True

    def widen(self, metric: str) -> None:
        """Extend each loss's range for as long as its score is best, and rising, at an end."""
        for _ in range(ranges.MOST_WIDENINGS):
            added = []
            for path in self.by_loss:
                scores = fold_scores(path, "test", metric, np.nan).mean(axis=1)
                if alpha := ranges.beyond([candidate.alpha for candidate in path], scores):
                    added.append(Candidate(path[0].name, path[0].loss, alpha))
                    path.insert(0 if alpha > path[0].alpha else len(path), added[-1])
            if not added:
                return
            self._run([[candidate] for candidate in added])
