"""MetricEmbedder against pytorch-metric-learning: time per epoch, accuracy and memory."""

from __future__ import annotations

import tracemalloc
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits, make_classification
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from timing import Row, best_time

from sklearn_losses import MetricEmbedder

PEER = "pytorch-metric-learning"
LOSSES = ("contrastive", "circle", "triplet")
COMPONENTS, EPOCHS = 8, 5


def digits(seed):
    return split(*load_digits(return_X_y=True), seed)


def many_classes(seed):
    options = {"n_informative": 12, "n_redundant": 0, "n_classes": 26, "class_sep": 2}
    return split(*make_classification(10_000, 16, random_state=1, **options), seed)


def split(X, y, seed):
    X_train, X_test, *labels = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
    scaler = StandardScaler().fit(X_train)
    return *(scaler.transform(part).astype(np.float32) for part in (X_train, X_test)), *labels


def fit_peer(loss, hidden, X, y, epochs, batch=128):
    """Train the same network with the peer's loss at its defaults, and return its `transform`."""
    import torch
    from pytorch_metric_learning import losses

    torch.manual_seed(0)
    layers, width = [], X.shape[1]
    for units in hidden:
        layers, width = [*layers, torch.nn.Linear(width, units), torch.nn.ReLU()], units
    network = torch.nn.Sequential(*layers, torch.nn.Linear(width, COMPONENTS))
    criterion = {
        "contrastive": losses.ContrastiveLoss,
        "circle": losses.CircleLoss,
        "triplet": partial(losses.TripletMarginLoss, margin=0.2),
    }[loss]()
    optimiser = torch.optim.Adam(network.parameters(), 3e-3 if hidden else 1e-2)
    inputs, labels = torch.from_numpy(X), torch.from_numpy(y)
    for _ in range(epochs):
        for rows in torch.randperm(len(X)).split(batch):
            optimiser.zero_grad()
            criterion(network(inputs[rows]), labels[rows]).backward()
            optimiser.step()
    return lambda X: torch.nn.functional.normalize(network(torch.from_numpy(X))).detach().numpy()


def ours(loss, hidden, **parameters):
    return MetricEmbedder(
        loss, n_components=COMPONENTS, hidden_layer_sizes=hidden, random_state=0, **parameters
    )


def speed() -> Iterator[Row]:
    X, _, y, _ = digits(0)
    for loss in LOSSES:
        for batch in (128, 256):
            model = ours(loss, (128,), batch_size=batch, max_iter=EPOCHS, tol=0)
            mine = best_time(partial(model.fit, X, y))[0]
            theirs = best_time(partial(fit_peer, loss, (128,), X, y, EPOCHS, batch))[0]
            work = f"{loss}, digits, 64-128-8, an epoch in batches of {batch}"
            yield Row(work, mine / EPOCHS, PEER, theirs / EPOCHS)


def neighbour_error(transform, X_train, X_test, y_train, y_test):
    neighbours = KNeighborsClassifier(3).fit(transform(X_train), y_train)
    return 1 - neighbours.score(transform(X_test), y_test)


def accuracy(name, splits) -> Iterator[Row]:
    for loss in LOSSES:
        for hidden in [(), (128,)]:
            errors = [
                (
                    neighbour_error(ours(loss, hidden).fit(parts[0], parts[2]).transform, *parts),
                    neighbour_error(fit_peer(loss, hidden, parts[0], parts[2], 30), *parts),
                )
                for parts in splits
            ]
            mine, theirs = np.mean(errors, axis=0)
            work = f"{loss}, {name}, hidden layers {hidden}, error of 3 neighbours"
            yield Row(work, mine, PEER, theirs, "errors per 1,000 rows")


def verification(path: Path) -> Iterator[Row]:
    with np.load(path) as faces:
        X, y = faces["X"].astype(np.float32), faces["y"]
    seen = np.isin(y, np.unique(y)[:30])
    features = PCA(50, random_state=0).fit(X[seen]).transform(X)
    embedder = MetricEmbedder(random_state=0).fit(features[seen], y[seen])
    same = pdist(y[~seen, None]) == 0
    mine, theirs = (
        1 - roc_auc_score(same, -pdist(points[~seen]))
        for points in (embedder.transform(features), features)
    )
    yield Row("orl_faces, 10 unseen people", mine, "PCA features", theirs, "1,000 x (1 - AUC)")


def memory() -> Iterator[Row]:
    X = np.random.default_rng(0).standard_normal((100_000, 64), np.float32)
    y = np.arange(len(X)) % 5000
    for loss in [*LOSSES, "proxy_circle"]:
        model = MetricEmbedder(loss, max_iter=1, tol=0, random_state=0)
        model.fit(X[:6000], y[:6000])  # load the compiled code first
        tracemalloc.start()
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1] + X.nbytes
        tracemalloc.stop()
        work = f"{loss}, 100,000 rows in 5,000 classes"
        yield Row(work, peak / 1e9, "X alone", X.nbytes / 1e9, "MB of arrays, X included")


def run(folder: Path | None) -> Iterator[Row]:
    """`folder` may hold orl_faces.npz, with the pixels as `X` and the people as `y`."""
    if find_spec("pytorch_metric_learning"):
        yield from speed()
        yield from accuracy("digits", [digits(seed) for seed in range(3)])
        yield from accuracy("generated 10,000 x 16, 26 classes", [many_classes(0)])
    if folder and (folder / "orl_faces.npz").exists():
        yield from verification(folder / "orl_faces.npz")
    yield from memory()
