"""The default MLP and gradient boosting, side by side on two tables and under three losses."""

import time

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import train_test_split

from sklearn_losses import MLPLossRegressor, losses


def rents(n=1000):
    """Made-up rents, with what tables have: skewed columns, a step, a category and a useless id."""
    rng = np.random.default_rng(0)
    area, distance = rng.lognormal(4, 0.4, n), rng.exponential(5, n)
    year, district = rng.integers(1900, 2020, n), rng.integers(6, size=n)
    per_metre = 9 + 8 / (1 + distance) + 3 * (year >= 1995) + 2 * (year < 1930) + district / 2
    X = np.column_stack([area, distance, year, np.eye(6)[district], rng.permutation(n)])
    return X, area * per_metre * rng.lognormal(0, 0.08, n)


# Our loss, and the same one in HistGradientBoostingRegressor's words.
LOSSES = {
    "squared error": ("squared_error", {}),
    "absolute error": ("absolute_error", {"loss": "absolute_error"}),
    "90th percentile": (losses.Quantile(0.9), {"loss": "quantile", "quantile": 0.9}),
}

print(f"{'':26}{'held-out loss':>20}{'seconds':>20}\n{'':26}" + f"{'MLP':>10}{'boosting':>10}" * 2)
for table, data in {"diabetes": load_diabetes(return_X_y=True), "rents": rents()}.items():
    X, X_test, y, y_test = train_test_split(*data, random_state=0)
    for name, (loss, options) in LOSSES.items():
        network = MLPLossRegressor(loss, random_state=0)
        held_out, seconds = [], []
        for model in network, HistGradientBoostingRegressor(**options):
            start = time.perf_counter()
            model.fit(X, y)
            seconds.append(time.perf_counter() - start)
            held_out.append(network.loss_(y_test, model.predict(X_test)).mean())
        print(f"{table:10}{name:16}" + "".join(f"{each:10.2f}" for each in held_out + seconds))
