"""Four losses in a linear model and an MLP, beside LinearSVC and LogisticRegression.

Each model's penalty is tuned by grid search on the training rows; the table is for held-out rows.
"""

import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from sklearn_losses import LinearLossClassifier, MLPLossClassifier

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

alphas = [0.1, 0.01, 0.001]
ours = {"model__loss": ["hinge", "logistic", "squared_hinge", "huber"], "model__alpha": alphas}
by_C = {"model__C": [1 / (alpha * len(y_train)) for alpha in alphas]}
# From scikit-learn 1.10, LogisticRegression has alpha = 1 / C in the place of C.
by_alpha = {"model__alpha": [alpha * len(y_train) for alpha in alphas]}
contenders = [
    (LinearLossClassifier(), ours, None),
    (MLPLossClassifier(hidden_layer_sizes=(8,), random_state=0), ours, None),
    (LinearSVC(), by_C, "squared_hinge"),
    (
        LogisticRegression(),
        by_alpha if hasattr(LogisticRegression(), "alpha") else by_C,
        "logistic",
    ),
]

rows = []
for model, grid, fixed_loss in contenders:
    pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
    search = GridSearchCV(pipeline, grid, cv=3, refit=False).fit(X_train, y_train)
    results = pd.DataFrame(search.cv_results_).sort_values("rank_test_score", kind="stable")
    results["loss"] = results.get("param_model__loss", fixed_loss)
    for best in results.drop_duplicates("loss").sort_values("loss").itertuples():
        pipeline.set_params(**best.params).fit(X_train, y_train)
        row = {"model": type(model).__name__, "loss": best.loss}
        row["accuracy"] = pipeline.score(X_test, y_test)
        row["log loss"] = None
        if hasattr(pipeline, "predict_proba"):
            row["log loss"] = log_loss(y_test, pipeline.predict_proba(X_test))
        rows.append(row | {"fit time (ms)": round(1000 * best.mean_fit_time, 1)})

print(f"Breast cancer: {len(y_train)} rows to train on, {len(y_test)} held out\n")
print(pd.DataFrame(rows).set_index(["model", "loss"]).round(3).to_string(na_rep="-"))
