"""The zero-one loss counts mistakes but has no slope to follow, so models train on surrogates."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_blobs

from sklearn_losses import LinearLossClassifier, losses, plot

X, y = make_blobs(200, centers=[(-1, -1), (1, 1)], cluster_std=0.9, random_state=0)

try:
    LinearLossClassifier(loss="zero_one").fit(X, y)
except ValueError as error:
    print(error, end="\n\n")

surrogates = ["hinge", "logistic", "squared_hinge", "exponential"]
models = {loss: LinearLossClassifier(loss=loss).fit(X, y) for loss in surrogates}
for loss, model in models.items():
    mistakes = losses.ZeroOne()(y, model.raw_predict(X)).mean()
    print(f"{loss:>14}: mean loss {model.loss_samples(X, y).mean():.3f}, zero-one {mistakes:.3f}")

_, axes = plt.subplots(1, 3, figsize=(15, 4.5), layout="constrained")
plot.loss_curves(surrogates, limits=(-2, 3), ax=axes[0])
plot.margins(models["hinge"], X, y, ax=axes[1])
plot.decision_boundary(models["hinge"], X, y, ax=axes[2])
plt.show()
