"""Prediction intervals from one fit of three quantiles, by a linear model and by a network."""

import numpy as np
from matplotlib import pyplot as plt

from sklearn_losses import LinearLossRegressor, MLPLossRegressor, losses

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, (3000, 1))
y = X[:, 0] + 2 * np.sin(X[:, 0]) + (0.3 + 0.2 * X[:, 0]) * rng.normal(size=3000)
train, test, grid = slice(1500), slice(1500, None), np.linspace(0, 10, 200)

loss = losses.Quantile([0.05, 0.5, 0.95])
models = LinearLossRegressor(loss), MLPLossRegressor(loss, random_state=0)
_, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for ax, model in zip(axes, models):
    low, _, high = model.fit(X[train], y[train]).predict(X[test]).T
    coverage, width = np.mean((low <= y[test]) & (y[test] <= high)), np.mean(high - low)
    print(summary := f"{type(model).__name__}: covers {coverage:.1%}, {width:.1f} wide")

    low, median, high = model.predict(grid[:, None]).T
    ax.scatter(X[test], y[test], s=3, color="grey", label="held-out rows")
    ax.fill_between(grid, low, high, alpha=0.3, label="90% interval")
    ax.plot(grid, median, label="median")
    ax.set(title=summary, xlabel="x", ylabel="y")
axes[0].legend()
plt.show()
