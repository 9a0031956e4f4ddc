"""The more slowly a loss grows, the less a wrong label or a wild target pulls the model."""

import numpy as np
import pandas as pd

from sklearn_losses import LinearLossClassifier, LinearLossRegressor

rng = np.random.default_rng(0)
X, X_test = rng.normal(size=(2, 1000, 5))
truth = np.array([2.0, -1.0, 1.0, 0.0, 0.5])

y, y_test = X @ truth > 0, X_test @ truth > 0
labels = {
    "clean": y,
    "15% flipped at random": y ^ (rng.random(len(y)) < 0.15),
    "flipped where feature 0 is high": y ^ (X[:, 0] > 1.6),
}
accuracy = {
    loss: {
        name: LinearLossClassifier(loss=loss).fit(X, noisy).score(X_test, y_test)
        for name, noisy in labels.items()
    }
    for loss in ["exponential", "squared_hinge", "logistic", "hinge", "sigmoid", "ramp"]
}
print("Accuracy on clean rows", pd.DataFrame(accuracy).T.round(3), sep="\n", end="\n\n")

target = X @ truth + rng.normal(scale=0.3, size=len(X))
targets = {"clean": target, "5% wild": target + 100 * (rng.random(len(X)) < 0.05)}
r2 = {
    loss: {
        name: LinearLossRegressor(loss=loss).fit(X, noisy).score(X_test, X_test @ truth)
        for name, noisy in targets.items()
    }
    for loss in ["squared_error", "huber", "absolute_error"]
}
print("R2 on clean rows", pd.DataFrame(r2).T.round(3), sep="\n")
