"""Which labels are wrong? Those that a model finds least likely when it has not seen them.

A tenth of the digits get another label. The search is not told which.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

from sklearn_losses import LinearLossClassifier, LossSearchCV

X, truth = load_digits(return_X_y=True)
rng = np.random.default_rng(0)
flipped = rng.random(len(truth)) < 0.1
y = np.where(flipped, (truth + rng.integers(1, 10, len(truth))) % 10, truth)

search = LossSearchCV(LinearLossClassifier(), ["logistic", "squared_hinge"]).fit(X, y)
print(search.summary_, end="\n\n")

suspects = np.argsort(-search.row_losses_)  # the highest held-out loss first
count = flipped.sum()
print(f"Of the {count} rows with the highest loss, {flipped[suspects[:count]].sum()} were flipped.")
print(f"AUC of the ranking: {roc_auc_score(flipped, search.row_losses_):.3f}")

figure, panels = plt.subplots(2, 8, figsize=(10, 3.4), layout="constrained")
figure.suptitle("The rows with the highest held-out loss")
for ax, row in zip(panels.flat, suspects):
    ax.imshow(X[row].reshape(8, 8), cmap="gray_r")
    ax.set(title=f"labelled {y[row]}", xticks=[], yticks=[])
plt.show()
