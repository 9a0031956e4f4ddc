"""How far `cv="loo"` is from real fits without each row. Run it on its own; it takes minutes."""

from __future__ import annotations

import warnings
from itertools import product

import numpy as np
from problems import Data, bundled, table, text
from sklearn.metrics import log_loss
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from sklearn_losses import LinearLossClassifier, LossSearchCV

CS = np.array([0.01, 1, 100])
MODELS = [("logistic", 0), ("squared_hinge", 0), ("hinge", 0), ("logistic", 1)]


def errors(data: Data, loss: str, l1_ratio: float) -> tuple[float, float]:
    """The largest over the alphas: of accuracy in rows, and of log loss as a share."""
    X, y = data.X, data.y
    alphas = list(1 / (CS[l1_ratio:] * len(y)))  # under L1, the first leaves no weights
    model = LinearLossClassifier(loss, l1_ratio=l1_ratio)
    search = LossSearchCV(model, [loss], alphas, cv="loo", refit=False)
    accuracies, log_losses = (
        search.set_params(scoring=scoring).fit(X, y).cv_results_["mean_test_score"]
        for scoring in ("accuracy", "neg_log_loss")
    )
    rows, shares = [], []
    for alpha, accuracy, negated in zip(alphas, accuracies, log_losses):
        model.set_params(alpha=alpha)
        true = cross_val_predict(model, X, y, cv=LeaveOneOut(), method="predict_proba")
        rows.append(abs(accuracy * len(y) - (true.argmax(axis=1) == y).sum()))
        shares.append(abs(-negated / log_loss(y, true) - 1))
    return max(rows), max(shares)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # of constant models
    tables = [table(301, 30), table(200, 10, 3), bundled("breast_cancer")]
    for data, (loss, l1_ratio) in product([*tables, table(101, 500), text(151, 3000, 2)], MODELS):
        rows, share = errors(data.scaled(), loss, l1_ratio)
        print(f"| {data} | {loss}{', L1' * l1_ratio} | {rows:.0f} rows | {share:.1%} |", flush=True)
