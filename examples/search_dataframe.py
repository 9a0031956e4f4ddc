"""Which loss suits a DataFrame of numbers, categories and missing values?"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_losses import LinearLossClassifier, LossSearchCV, losses, plot

rng, n = np.random.default_rng(0), 1500
X = pd.DataFrame(
    {
        "months": rng.integers(1, 72, n),
        "bill": rng.lognormal(4, 0.4, n),
        "plan": rng.choice(["monthly", "yearly", "trial"], n),
    }
)
risk = X["bill"] / 15 - X["months"] / 12 - 3 * (X["plan"] == "yearly")
y = np.where(risk + rng.logistic(size=n) > 0, "leaves", "stays")
X.loc[rng.random(n) < 0.05, "bill"] = np.nan

columns = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), ["months", "bill"]),
    (OneHotEncoder(handle_unknown="ignore"), ["plan"]),
)
pipeline = Pipeline([("columns", columns), ("model", LinearLossClassifier())])

# One call judges each loss at its own best alpha.
search = LossSearchCV(pipeline, cv=3, scoring="neg_log_loss").fit(X, y)
print(search.summary_, end="\n\n")

# The loss is an ordinary parameter, so GridSearchCV can search it, and the loss's own parameters.
grid = [
    {"model__loss": ["hinge", "logistic"]},
    {"model__loss": [losses.Focal()], "model__loss__gamma": [1, 2]},
]
grid_search = GridSearchCV(pipeline, grid, cv=3, scoring="neg_log_loss").fit(X, y)
print(f"GridSearchCV chose {grid_search.best_params_}, at {grid_search.best_score_:.4f}")

plot.search_scores(search)
plt.show()
