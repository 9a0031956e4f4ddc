"""Save small models in the current format, with what they predict.

Run `python tests/saved/make.py` when the format's version rises. The files of earlier formats stay
as they are: they are what users have on their disks.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from sklearn_losses import (
    LinearLossClassifier,
    LinearLossRegressor,
    LossSearchCV,
    MetricEmbedder,
    MLPLossClassifier,
    MLPLossRegressor,
    losses,
)
from sklearn_losses._estimators.saving import FORMAT_VERSION

METHODS = ("predict", "predict_proba", "decision_function", "transform")
X = pd.DataFrame(np.sin(np.arange(90.0) ** 2).reshape(30, 3), columns=["a", "b", "c"])
TARGET = (X["a"] - X["b"]).to_numpy()
LABELS = np.array(["low", "middle", "high"])[np.digitize(TARGET, [-0.5, 0.5])]
ORDERED = np.digitize(TARGET, [-0.5, 0.5])
COUNTS = np.round(np.exp(1 + TARGET))


def fitted_models():
    brief = {"random_state": 0, "tol": 0, "max_iter": 10}
    small = brief | {"hidden_layer_sizes": (4,)}
    search = LossSearchCV(LinearLossClassifier(**brief), ["hinge", "logistic"], cv=2)
    return {
        "linear_classifier": LinearLossClassifier("hinge", **brief).fit(X, LABELS),
        "linear_multilabel": LinearLossClassifier(losses.Focal(1), **brief).fit(X, X > 0),
        "linear_regressor": LinearLossRegressor("huber", **brief).fit(X, TARGET),
        "linear_stream": LinearLossRegressor(**brief).partial_fit(X, TARGET),
        "linear_ordinal": LinearLossClassifier("ordinal", **brief).fit(X, ORDERED),
        "linear_offset": LinearLossRegressor(offset_column="c", **brief).fit(X, TARGET),
        "linear_counts": LinearLossRegressor("negative_binomial", **brief).fit(X, COUNTS),
        "mlp_gaussian": MLPLossRegressor("gaussian", **small).fit(X, TARGET),
        "mlp_classifier": MLPLossClassifier("cross_entropy", **small).fit(X, LABELS),
        "mlp_regressor": MLPLossRegressor(activation="tanh", **small).fit(X, X**2),
        "mlp_curves": MLPLossRegressor(feature_curves=True, **small).fit(X, TARGET),
        "mlp_stream": MLPLossClassifier(**small).partial_fit(X, LABELS, np.unique(LABELS)),
        "embedder": MetricEmbedder(**brief).fit(X, LABELS),
        "proxy_embedder": MetricEmbedder("proxy_circle", **small).fit(X, LABELS),
        "search": search.fit(X, LABELS),
    }


def predictions(models):
    return {
        f"{name}.{method}": getattr(model, method)(X)
        for name, model in models.items()
        for method in METHODS
        if hasattr(model, method)
    }


if __name__ == "__main__":
    stem, models = Path(__file__).parent / f"format-{FORMAT_VERSION}", fitted_models()
    stem.with_suffix(".pickle").write_bytes(pickle.dumps(models, protocol=5))
    np.savez_compressed(stem.with_suffix(".npz"), **predictions(models))
