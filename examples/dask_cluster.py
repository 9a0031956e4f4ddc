"""Train on rows that stay on a Dask cluster: python examples/dask_cluster.py [SCHEDULER_ADDRESS]"""

import sys

import dask.array as da
import numpy as np
from distributed import Client

from sklearn_losses import LinearLossClassifier

if __name__ == "__main__":  # workers are processes, which import this file
    local = {"n_workers": 2, "dashboard_address": None}
    with Client(sys.argv[1]) if sys.argv[1:] else Client(**local):
        rng = da.random.default_rng(0)
        X = rng.standard_normal((400_000, 20), chunks=(100_000, -1), dtype=np.float32)
        y = X[:, 0] - 2 * X[:, 1] + rng.logistic(size=len(X), chunks=100_000) > 0

        model = LinearLossClassifier("logistic").fit(X, y)
        print("weights, which should be 1, -2, 0:", model.coef_[0, :3].round(2))
        print("accuracy:", round(model.score(X, y), 3))
        print("predictions are lazy:", model.predict(X))
