"""What to fit when a class is rare, when many labels are wrong, and when errors differ in cost."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.datasets import load_digits, make_classification
from sklearn.metrics import log_loss, recall_score, roc_auc_score
from sklearn.model_selection import train_test_split

from sklearn_losses import LinearLossClassifier, losses

rng = np.random.default_rng(0)
X, X_test = rng.normal(size=(2, 20_000, 10))
y, y_test = (rows.sum(axis=1) / 2 + rng.logistic(size=len(rows)) > 5 for rows in (X, X_test))
rare = {}
for loss, class_weight in [
    *((loss, None) for loss in ["logistic", "squared_hinge", "hinge"]),
    *((loss, "balanced") for loss in ["logistic", "hinge"]),
]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = LinearLossClassifier(loss, class_weight=class_weight).fit(X, y)
    risk = model.predict_proba(X_test)[:, 1]
    rare[loss, str(class_weight)] = {
        "log loss": log_loss(y_test, risk),
        "AUC": roc_auc_score(y_test, risk),
        "recall": recall_score(y_test, model.predict(X_test)),
        "warnings": len(caught),
    }
print(f"{y.mean():.1%} positives", pd.DataFrame(rare).T.round(3), sep="\n", end="\n\n")

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X / 16, y, test_size=0.3, random_state=0)
accuracy = {}
for share in 0, 0.2, 0.4:
    noisy = np.where(rng.random(len(y)) < share, (y + rng.integers(1, 10, len(y))) % 10, y)
    accuracy[f"{share:.0%} wrong"] = {
        loss: LinearLossClassifier(loss).fit(X, noisy).score(X_test, y_test)
        for loss in ["logistic", "generalized_cross_entropy", "sigmoid", "ramp"]
    }
print("Accuracy on clean digits", pd.DataFrame(accuracy).round(3), sep="\n", end="\n\n")


class ExpectedCost(losses.MulticlassLoss):
    """`costs[i][j]` is the cost of predicting class j for a row of class i."""

    def __init__(self, costs):
        self.costs = costs

    @staticmethod
    def value(y, scores, costs):
        return (np.asarray(costs)[y] * softmax(scores, axis=1)).sum(axis=1)


costs = np.array([[0, 1, 1], [2, 0, 1], [10, 5, 0]])
X, y = make_classification(8000, 10, n_informative=5, n_classes=3, random_state=0)
X, X_test, y, y_test = train_test_split(X, y, test_size=0.5, random_state=0)
plain = LinearLossClassifier().fit(X, y)
predictions = {
    "logistic, likeliest class": plain.predict(X_test),
    "logistic, cheapest class": (plain.predict_proba(X_test) @ costs).argmin(axis=1),
    "ExpectedCost": LinearLossClassifier(ExpectedCost(costs)).fit(X, y).predict(X_test),
}
mean_costs = {name: costs[y_test, predicted].mean() for name, predicted in predictions.items()}
print("Mean cost of a row", pd.Series(mean_costs).round(3).to_string(), sep="\n")
