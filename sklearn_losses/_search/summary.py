"""`summary_`: each loss at its best alpha. Importing this loads pandas."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from .._typing import Array
from .comparison import p_values

SIGNIFICANCE = 0.05  # the customary level


class Summary(pd.DataFrame):
    """A DataFrame that prints every column, to four digits. What is derived from it is plain."""

    def __repr__(self) -> str:
        brief = dict.fromkeys(["fit_time", "p_value"], "{:.2g}".format)
        brief["best_alpha"] = "{:.3g}".format
        return self.to_string(formatters=brief, float_format="{:#.4g}".format)

    def __reduce__(self) -> tuple[type, tuple[pd.DataFrame]]:
        return pd.DataFrame, (pd.DataFrame(self),)


def summarise_losses(
    results: dict[str, Any],
    best: Array,
    *,
    prefix: str,
    metric: str,
    metric_names: dict[str, str],
    paired_scores: Array,
    test_to_train: float,
    constant_score: float,
) -> pd.DataFrame:
    """A row for each candidate in `best`. `metric_names` maps metrics to their columns."""
    losses = results["loss_name"]
    means = results[f"mean_test_{metric}"][best]
    with np.errstate(invalid="ignore"):  # an `error_score` may be infinite
        p = p_values(paired_scores[0] - paired_scores, test_to_train)
    first = {
        "best_alpha": results[f"param_{prefix}alpha"][best],
        "mean_score": means,
        "std_score": results[f"std_test_{metric}"][best],
        "fit_time": [results["mean_fit_time"][losses == name].mean() for name in losses[best]],
    }
    last = {"gain": means - constant_score, "p_value": p, "distinguishable": p < SIGNIFICANCE}
    named = {
        f"test_{name}" if name in first | last else name: results[f"mean_test_{key}"][best]
        for key, name in metric_names.items()
    }
    return Summary(first | named | last, index=pd.Index(losses[best], name="loss"))
