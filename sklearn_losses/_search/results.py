"""From the outcomes on the folds to `cv_results_`, `row_losses_` and a report of failures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from .._typing import Array
from .._warn import warn
from .candidates import Candidate
from .folds import Outcome, Split
from .scoring import SINGLE


def outcomes_of(candidates: Sequence[Candidate]) -> list[Outcome]:
    return [outcome for candidate in candidates for outcome in candidate.outcomes]


def require_a_score(outcomes: list[Outcome]) -> None:
    """If nothing succeeded, raise the first failure, which names the cause."""
    if not any(outcome.scores for outcome in outcomes):
        error = outcomes[0].fit_error or outcomes[0].score_errors[0]
        error.add_note(f"All the {len(outcomes)} fits failed, or could not be scored.")
        raise error


def report_failures(outcomes: list[Outcome], error_score: Any) -> None:
    for failures, what, category in (
        ([[o.fit_error] for o in outcomes if o.fit_error], "failed", FitFailedWarning),
        ([o.score_errors for o in outcomes if o.score_errors], "could not be scored", UserWarning),
    ):
        causes = Counter(f"{type(e).__name__}: {e}" for errors in failures for e in errors)
        if causes:
            warn(
                f"{len(failures)} fits {what} out of a total of {len(outcomes)}. The scores that "
                f"they lack are set to {error_score}. Set error_score='raise' to debug them."
                + "".join(f"\n{count} x {cause}" for cause, count in causes.items()),
                category,
            )


def metric_names(scorers: Sequence[str], outcomes: list[Outcome]) -> list[str]:
    """The scorers' names or, where the only scorer returns a dict, its keys."""
    if list(scorers) != [SINGLE]:
        return list(scorers)
    return list(dict.fromkeys(name for outcome in outcomes for _, name in outcome.scores))


def fold_scores(candidates: Sequence[Candidate], side: str, metric: str, missing: Any) -> Array:
    """Shape (n_candidates, n_folds)."""
    key = side, metric
    return np.array([[o.scores.get(key, missing) for o in c.outcomes] for c in candidates], float)


def tabulate(
    candidates: Sequence[Candidate],
    prefix: str,
    sides: list[str],
    metrics: list[str],
    error_score: Any,
) -> dict[str, Any]:
    """The parameters, times, scores and ranks, under the keys that `GridSearchCV` gives them."""
    alphas = [np.nan if c.alpha == "auto" else c.alpha for c in candidates]
    table: dict[str, Any] = {
        "loss_name": np.array([c.name for c in candidates]),
        f"param_{prefix}loss": np.fromiter((c.loss for c in candidates), object),
        f"param_{prefix}alpha": np.array(alphas),
        "params": [{f"{prefix}alpha": c.alpha, f"{prefix}loss": c.loss} for c in candidates],
    }

    def summarise(key: str, values: Any) -> None:
        table[f"mean_{key}"], table[f"std_{key}"] = np.mean(values, 1), np.std(values, 1)

    summarise("fit_time", [[o.fit_time for o in c.outcomes] for c in candidates])
    summarise("score_time", [[o.score_time for o in c.outcomes] for c in candidates])
    for metric in metrics:
        for side in sides:
            scores = fold_scores(candidates, side, metric, error_score)
            table |= {f"split{i}_{side}_{metric}": row for i, row in enumerate(scores.T.copy())}
            summarise(f"{side}_{metric}", scores)
        # Means that differ by rounding alone are ties.
        means = table[f"mean_test_{metric}"]
        costs = [np.inf if np.isnan(mean) else -float(f"{mean:.13g}") for mean in means]
        table[f"rank_test_{metric}"] = rankdata(costs, method="min").astype(np.int32)
    return table


def best_of_each_loss(names: Array, ranks: Array, tie_breaks: Array | None = None) -> Array:
    """The index of each loss's best candidate, best first. The earlier loss wins a tie.

    Among one loss's tied candidates the lowest of `tie_breaks` wins, or else the earliest.
    """
    tie_breaks = np.zeros(len(ranks)) if tie_breaks is None else tie_breaks
    bests = []
    for name in dict.fromkeys(names.tolist()):
        rows = np.flatnonzero(names == name)
        bests.append(rows[np.lexsort((tie_breaks[rows], ranks[rows]))[0]])
    return np.array(sorted(bests, key=ranks.__getitem__))


def held_out_losses(candidates: Sequence[Candidate]) -> Array:
    """Each candidate's loss, summed over all the held-out rows."""
    return np.array(
        [
            sum(np.inf if o.row_losses is None else np.nansum(o.row_losses) for o in c.outcomes)
            for c in candidates
        ]
    )


def row_losses(candidate: Candidate, splits: Sequence[Split], n_rows: int) -> Array:
    """Each row's mean loss over the folds that held it out; NaN if none did."""
    totals, counts = np.zeros(n_rows), np.zeros(n_rows)
    for outcome, split in zip(candidate.outcomes, splits):
        if outcome.row_losses is not None:
            np.add.at(totals, split.test, outcome.row_losses)
            np.add.at(counts, split.test, 1)
    return np.divide(totals, counts, np.full(n_rows, np.nan), where=counts > 0)
