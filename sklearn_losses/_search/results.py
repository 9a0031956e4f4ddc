"""From the outcomes on the folds to `cv_results_`, `summary_` and a report of failures."""

from __future__ import annotations

import warnings
from collections import Counter
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from .._typing import Array
from .folds import Outcome


def report_failures(folds: list[list[Outcome]], error_score: Any) -> None:
    """Warn of failures. If nothing succeeded, raise the first, which names the cause."""
    outcomes = [outcome for fold in folds for outcome in fold]
    errors = [outcome.error for outcome in outcomes if outcome.error]
    if len(errors) == len(outcomes):
        errors[0].add_note(f"All the {len(outcomes)} fits failed, or could not be scored.")
        raise errors[0]
    for fitted, what, category in (
        (False, "fits failed", FitFailedWarning),
        (True, "fits could not be scored", UserWarning),
    ):
        causes = Counter(
            f"{type(outcome.error).__name__}: {outcome.error}"
            for outcome in outcomes
            if outcome.error and outcome.fitted == fitted
        )
        if causes:
            warnings.warn(
                f"{causes.total()} {what} out of a total of {len(outcomes)}, and score "
                f"{error_score}. Set error_score='raise' to debug them."
                + "".join(f"\n{count} x {cause}" for cause, count in causes.items()),
                category,
                stacklevel=5,
            )


def _named(scores: Any) -> dict[str, Any]:
    return scores if isinstance(scores, dict) else {"score": scores}


def metric_names(folds: list[list[Outcome]]) -> list[str]:
    """What the scorer returns: "score", or the keys of its dict."""
    return next(list(_named(o.scores["test"])) for fold in folds for o in fold if not o.error)


def tabulate(folds: list[list[Outcome]], error_score: Any) -> dict[str, Array]:
    """The times, scores and ranks, under the keys that `GridSearchCV` gives them."""
    table: dict[str, Array] = {}

    def summarise(key: str, values: Any) -> None:
        table[f"mean_{key}"], table[f"std_{key}"] = np.mean(values, 0), np.std(values, 0)

    for key in ("fit_time", "score_time"):
        summarise(key, [[getattr(outcome, key) for outcome in fold] for fold in folds])
    sides = next(list(o.scores) for fold in folds for o in fold if not o.error)
    for metric in metric_names(folds):
        for side in sides:
            key = f"{side}_{metric}"
            scores = [
                np.array(
                    [
                        error_score if o.error else float(_named(o.scores[side])[metric])
                        for o in fold
                    ]
                )
                for fold in folds
            ]
            table |= {f"split{i}_{key}": row for i, row in enumerate(scores)}
            summarise(key, scores)
        means = table[f"mean_test_{metric}"]
        if np.isnan(means).all():
            warnings.warn(
                f"Every candidate's mean test {metric} is NaN, so the first counts as the best. "
                "Check that each fold has enough rows, and every class, for the scorer.",
                UserWarning,
                stacklevel=5,
            )
        # Means that differ by rounding alone are ties.
        costs = [np.inf if np.isnan(mean) else -float(f"{mean:.13g}") for mean in means]
        table[f"rank_test_{metric}"] = rankdata(costs, method="min").astype(np.int32)
    return table


def summarise_losses(results: dict[str, Any], prefix: str, metric: str) -> Any:
    """A DataFrame of each loss at its best alpha, best loss first."""
    import pandas as pd

    table = pd.DataFrame(
        {
            "best_alpha": results[f"param_{prefix}alpha"],
            "mean_score": results[f"mean_test_{metric}"],
            "std_score": results[f"std_test_{metric}"],
            "fit_time": results["mean_fit_time"],
        },
        index=pd.Index(results["loss_name"], name="loss"),
    )
    table["fit_time"] = table.groupby("loss")["fit_time"].transform("mean").to_numpy()
    table = table.iloc[np.argsort(results[f"rank_test_{metric}"], kind="stable")]
    return table[~table.index.duplicated()]
