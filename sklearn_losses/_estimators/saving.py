"""The format in which estimators are saved, and the migrations from earlier formats."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sklearn.base import BaseEstimator

from .._task.stream import Stream
from .parameters import seed_of

FORMAT_VERSION = 3
State = dict[str, Any]


class Versioned(BaseEstimator):
    """Saved with the version of its format, as plain values that name no private class."""

    def __getstate__(self) -> State:
        state = {**super().__getstate__(), "_format_version": FORMAT_VERSION}
        if "_stream" in state:
            state["_stream"] = state["_stream"].to_plain()
        return state

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        if (version := state.pop("_format_version", 1)) > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version} by a newer "
                f"sklearn_losses; this one reads formats up to {FORMAT_VERSION}. Upgrade "
                "sklearn_losses to load it."
            )
        for older in range(version, FORMAT_VERSION):
            for migrate in MIGRATIONS[older]:
                migrate(self, state)
        if "_stream" in state:
            state["_stream"] = Stream.from_plain(state["_stream"])
        super().__setstate__(state)


def _group_stream(estimator: BaseEstimator, state: State) -> None:
    """Format 1 held a stream's state in one flat dict."""
    if (old := state.get("_stream")) is None:
        return

    def group(**old_names: str) -> State | None:
        if not old.keys() >= set(old_names.values()):
            return None
        return {name: old[old_name] for name, old_name in old_names.items()}

    state["_stream"] = {
        "seed": old["seed"] if "seed" in old else seed_of(state["random_state"]),
        "weight": old["weight"],
        "n_rows": old["rows"],
        "n_steps": old["steps"],
        "moments": group(weight="weight", mean="mean", variance="variance"),
        "units": group(centre="offset", target_scale="unit"),  # no stream reads its loss scale
        "scaling": group(centre="centre", factor="factor", largest="largest"),
        "optimiser": group(method="method", averages="state", n_updates="updates"),
        "target_sample": group(
            targets="targets",
            spacing="spacing",
            centre="median",
            scale="scale",
            scaled_at="scaled_at",
        ),
    }


def _add_dual_gap(estimator: BaseEstimator, state: State) -> None:
    """A linear model of format 1 has no proof."""
    if "coef_" in state:
        state["dual_gap_"] = None


def _add_score_offset(estimator: BaseEstimator, state: State) -> None:
    """A classifier of format 1 has one multiplier for all its scores, and no offset."""
    if "score_multiplier_" in state:
        state |= {"score_offset_": 0.0, "_calibration_hessian": None}


def _add_column_parameters(estimator: BaseEstimator, state: State) -> None:
    """A linear model of format 1 penalises all columns alike, and bounds none."""
    if "l1_ratio" in state:
        state |= dict.fromkeys(["penalty_factor", "lower_bounds", "upper_bounds"])


def _drop_class_numbers(estimator: BaseEstimator, state: State) -> None:
    """An embedder of format 1 kept the order in which its classes were trained."""
    state.pop("_class_numbers", None)


def _keep_agreement(estimator: BaseEstimator, state: State) -> None:
    """The probabilities of a classifier of format 2 agree with `predict`, whatever that costs."""
    if "score_multiplier_" in state:
        state["_agreement_slack"] = 0.0


def _add_class_order(estimator: BaseEstimator, state: State) -> None:
    """A classifier of format 2 has no ordered classes."""
    if "score_multiplier_" in state:
        state |= {"class_order_": None, "thresholds_": None}


def _add_offset_column(estimator: BaseEstimator, state: State) -> None:
    """A classifier or regressor of format 2 takes an offset only as an argument."""
    if hasattr(estimator, "loss_samples"):
        state["offset_column"] = None


def _add_constants(estimator: BaseEstimator, state: State) -> None:
    """No loss of a regressor of format 2 has constants."""
    if "target_scale_" in state:
        state["constants_"] = {}


def _add_feature_curves(estimator: BaseEstimator, state: State) -> None:
    """An MLP of format 2 has no curves. It names its layers, so "auto" will give it none."""
    if "hidden_layer_sizes" in state and "n_components" not in state:  # the embedder has that
        state["feature_curves"] = "auto"
        if "coefs_" in state:
            state |= dict.fromkeys(["curve_columns_", "curve_knots_", "curve_heights_"])


# For each format, the steps to the next. A step gets the blank estimator, which tells its class,
# and changes the saved state in place. Every class's state passes through it, fitted or not.
MIGRATIONS: dict[int, list[Callable[[BaseEstimator, State], None]]] = {
    1: [
        _group_stream,
        _add_dual_gap,
        _add_column_parameters,
        _add_score_offset,
        _drop_class_numbers,
    ],
    2: [_keep_agreement, _add_offset_column, _add_class_order, _add_constants, _add_feature_curves],
}
