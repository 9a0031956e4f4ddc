"""The default alphas: a range that suits the data, and its widening.

Every alpha is a multiple of what `alpha="auto"` comes to, and so follows y's unit.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import StandardScaler

from .._input.columns import read_factors
from .._typing import Array
from .folds import Fold, for_one_use
from .paths import is_linear
from .wrappers import find_model, reach_model

# A penalty this many times the loss's curvature leaves a tenth of the weights at most, and under
# L1 nothing: the model is all but constant.
CONSTANT_PENALTY = 10.0
# On standardised columns, few scores still move below this multiple of "auto" (C=1000), and fits
# there are the slowest. The range widens for those that do.
WEAKEST_MULTIPLE = 1e-3
# Under five rows for each sparse column, as in text, a weak penalty fits every row. Such fits would
# take nine tenths of a search and seldom win, so they are left to the widening.
WEAKEST_ON_TEXT, ROWS_PER_WORD = 0.1, 5
MOST_POWERS = 24  # bounds the work where one column's scale is absurd
NETWORK_MULTIPLES = 100, 10, 1, 0.1
# With curves, a factor of two in alpha shows in the score. The range is about the tuned alpha.
CURVED_MULTIPLES = 4, 2, 1, 0.5
# A score has stopped changing when a power of ten moves it by less than this share of its span
# over the range. Less would be the noise of the solvers' default tolerance.
SETTLED = 1e-4
MOST_WIDENINGS = 8

ONE_STEP = {"solver": "auto", "max_iter": 1, "tol": 0, "early_stopping": False, "verbose": 0}
_TUNED = {"tol": 0, "verbose": 0}


def takes_curves(fold: Fold, loss: Any) -> bool:
    """Whether "auto" gives the model curves on a fold's training rows. A number for alpha, such as
    each candidate has, would leave them out."""
    model = find_model(fold.estimator)[0]
    shape = (getattr(model, name, None) for name in ("feature_curves", "hidden_layer_sizes"))
    if not all(isinstance(value, str) for value in shape):
        return False
    try:
        tail = next(fold.fit(_TUNED | {"loss": loss}, ["auto"]))
    except Exception:  # the real fits meet the same fault, and report it
        return False
    return reach_model(tail)[0].curve_columns_ is not None


def first_range(fold: Fold, loss: Any) -> list[float]:
    """One loss's falling alphas, from a fold's training rows; none if it cannot be fitted."""
    curved = getattr(find_model(fold.estimator)[0], "feature_curves", None) in (True,)
    try:
        tail = next(fold.fit((_TUNED if curved else ONE_STEP) | {"loss": loss}, ["auto"]))
    except Exception:  # the real fits meet the same fault, and report it
        return []
    model = reach_model(tail)[0]
    auto = float(np.max(model.alpha_))
    if not is_linear(model):
        multiples = CURVED_MULTIPLES if curved else NETWORK_MULTIPLES
        return [_rounded(auto * multiple) for multiple in multiples]
    X = reach_model(tail, for_one_use(tail, fold.X))[1]
    weights = next((v for k, v in fold.params.items() if k.endswith("sample_weight")), None)
    weights = np.ones(np.shape(X)[0]) * np.asarray(1 if weights is None else weights, float)
    # Outputs in different units have an "auto" each. The range holds the range of every one.
    outputs = list(np.broadcast(model.alpha_, getattr(model, "target_scale_", 1.0)))
    text = sp.issparse(X) and np.count_nonzero(weights) < ROWS_PER_WORD * X.shape[1]
    reach = partial(_linear_powers, model.l1_ratio, WEAKEST_ON_TEXT if text else WEAKEST_MULTIPLE)
    powers: set[int] = set()
    for decade, variances in _variances_by_decade(model, X, weights).items():
        ends = [
            np.add(reach(unit, variances, weights), math.log10(own / auto)) for own, unit in outputs
        ]
        weakest, strongest = round(np.min(ends)) - decade, math.ceil(np.max(ends)) - decade
        powers.update(range(weakest, min(strongest, weakest + MOST_POWERS) + 1))
    return [_rounded(auto * 10.0**power) for power in sorted(powers, reverse=True)]


def _variances_by_decade(model: Any, X: Any, weights: Array) -> dict[int, Array]:
    """Those of the penalised columns that vary, by the power of ten nearest to their
    `penalty_factor`. A factor multiplies alpha, so it divides the range that its columns need."""
    X = X if sp.issparse(X) or isinstance(X, np.ndarray) else np.asarray(X, float)
    scaler = StandardScaler(with_mean=False).fit(X, sample_weight=weights)
    names = getattr(model, "feature_names_in_", None)
    factors = read_factors(model.penalty_factor, X.shape[1], names) * np.ones(X.shape[1])
    # The scaler gives a scale of 1 to a column whose variance is only rounding.
    kept = (scaler.var_ > 0) & np.isclose(scaler.scale_**2, scaler.var_, atol=0) & (factors > 0)
    if model._offset_position is not None:
        kept[model._offset_position] = False
    variances, decades = scaler.var_[kept], np.rint(np.log10(factors[kept])).astype(int)
    return {int(each): variances[decades == each] for each in np.unique(decades)} or {0: np.ones(1)}


def _linear_powers(
    ratio: float, weakest: float, unit: float, variances: Array, weights: Array
) -> list[float]:
    """The powers of ten that take "auto" to a constant model, and to the `weakest` multiple of
    it on standardised columns, for this `l1_ratio` and an output with this scale.

    Take y in units of its scale, and a loss of slope and curvature near 1. An L2 penalty then
    competes with the Hessian, whose eigenvalues sum to the total variance. An L1 penalty zeroes
    every weight once it exceeds the gradient, which the largest standard deviation bounds.
    """
    l2 = (1 - ratio) * unit**ratio / weights.sum()  # the two strengths of "auto", in those units
    l1 = ratio * unit ** (ratio - 1) / weights.sum()

    def power_to_reach(l2_strength: float, l1_strength: float) -> float:
        """The power of ten at which one of the two penalties first has its given strength."""
        return -math.log10(max(l2 / l2_strength, l1 / l1_strength))

    total, largest = variances.sum(), math.sqrt(variances.max())
    strongest = power_to_reach(CONSTANT_PENALTY * total, CONSTANT_PENALTY * largest)
    # The weak end moves only if the columns are all large, or all small together.
    variance = np.clip(1.0, variances.min(), total)
    weak = weakest / max(weights.sum(), np.count_nonzero(weights))
    return [strongest, power_to_reach(weak * variance, weak * math.sqrt(variance))]


def beyond(alphas: list[Any], scores: Array) -> float | None:
    """The next alpha past an end of the falling `alphas`, if the score is best and rising there."""
    if len(alphas) < 2 or np.isnan(scores).all():
        return None
    best, negligible = np.nanmax(scores), SETTLED * (np.nanmax(scores) - np.nanmin(scores))
    for end, neighbour in (0, 1), (-1, -2):
        factor = min(max(alphas[end] / alphas[neighbour], 0.1), 10)
        if scores[end] == best and scores[end] - scores[neighbour] > negligible:
            return _rounded(alphas[end] * factor)
    return None


def _rounded(alpha: float) -> float:
    """So that the order in which weights were summed does not show."""
    return float(f"{alpha:.6g}")
