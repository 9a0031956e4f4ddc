"""Decide whether two samples come from one source, for sources that training never saw."""

import numpy as np
from sklearn.metrics import roc_auc_score

from sklearn_losses import MetricEmbedder, mine_triplets

# 500 sources with 4 samples each. Their identity is buried under larger, shared variation.
rng = np.random.default_rng(0)
y = np.arange(2000) // 4
identity = rng.normal(size=(500, 8))[y] + 0.4 * rng.normal(size=(2000, 8))
X = np.hstack([identity, 3 * rng.normal(size=(2000, 24))]) @ rng.normal(size=(32, 32))
X_train, y_train = X[:1600], y[:1600]

# Pairs of samples from the last 100 sources, about half of which match.
a = np.tile(np.arange(1600, 2000, 2), 2)
b = np.append(a[:200] + 1, rng.permutation(a[:200]) + 1)
same = y[a] == y[b]
print(f"{'raw features':16} AUC {roc_auc_score(same, -np.linalg.norm(X[a] - X[b], axis=1)):.3f}")


def report(name, embedder):
    print(f"{name:16} AUC {roc_auc_score(same, -embedder.pair_distance(X[a], X[b])):.3f}")


for loss in ["contrastive", "triplet", "circle", "proxy_circle"]:
    report(loss, MetricEmbedder(loss, n_components=8, random_state=0).fit(X_train, y_train))

# Offline mining: before each epoch, find the triplets that the present embedding gets wrong.
embedder = MetricEmbedder(n_components=8, warm_start=True, max_iter=1, tol=0, random_state=0)
embeddings = X_train
for epoch in range(15):
    triplets = mine_triplets(embeddings, y_train, "hard", random_state=epoch)
    embeddings = embedder.fit_triplets(X_train, triplets).transform(X_train)
report("mined triplets", embedder)
