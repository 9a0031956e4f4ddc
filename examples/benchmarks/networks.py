"""MLPs under Adam, with the peer's layers, batches and epochs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from problems import bundled, load
from sklearn.neural_network import MLPClassifier
from timing import Row, best_time

from sklearn_losses import MLPLossClassifier

BATCH = 200


def fit_torch(X: np.ndarray, y: np.ndarray, hidden: tuple[int, ...], epochs: int) -> Any:
    """Train, and return the function that predicts."""
    import torch

    torch.manual_seed(0)
    layers: list[Any] = []
    for inputs, units in zip((X.shape[1], *hidden), (*hidden, y.max() + 1)):
        layers += [torch.nn.Linear(inputs, units), torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers[:-1])
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    rows, labels = torch.from_numpy(X), torch.from_numpy(y)
    for _ in range(epochs):
        for batch in torch.randperm(len(X)).split(BATCH):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(rows[batch]), labels[batch]).backward()
            optimiser.step()
    return lambda X: network(torch.from_numpy(X)).argmax(1).numpy()


def adam_models(hidden: tuple[int, ...], epochs: int) -> tuple[MLPLossClassifier, MLPClassifier]:
    """Ours and scikit-learn's, set to do the same work."""
    options = {"hidden_layer_sizes": hidden, "batch_size": BATCH, "max_iter": epochs, "tol": 0}
    # A given alpha, so that every epoch visits every row. It is the peer's default.
    ours = MLPLossClassifier(solver="adam", alpha=1e-4 / BATCH, random_state=0, **options)
    return ours, MLPClassifier(n_iter_no_change=epochs, random_state=0, **options)


def run(folder: Path | None) -> Iterator[Row]:
    rivals = []
    for data, hidden, epochs in [
        (bundled("digits"), (100,), 100),
        (load(folder, "adult"), (64, 32), 10),
        (load(folder, "fashion"), (100,), 3),
    ]:
        data, held = data.scaled(), np.arange(len(data.y)) % 6 == 0
        work = f"{data}, hidden {'-'.join(map(str, hidden))}, {epochs} epochs"
        for dtype in "float64", "float32":
            X, y, test = data.X[~held].astype(dtype), data.y[~held], data.X[held].astype(dtype)
            ours, peer = adam_models(hidden, epochs)
            mine, theirs = (best_time(partial(model.fit, X, y))[0] for model in (ours, peer))
            note = f"accuracy {ours.score(test, data.y[held]):.3f} and "
            other = f"{peer.score(test, data.y[held]):.3f}"
            yield Row(f"{work}, {dtype}", mine, "MLPClassifier", theirs, note + other)
        rivals.append(
            (work, mine, note, partial(fit_torch, X, y, hidden, epochs), test, data.y[held])
        )
    # Last, so that PyTorch's threads cannot slow the others.
    for work, mine, note, fit, test, labels in rivals if find_spec("torch") else []:
        theirs, predict = best_time(fit, 3)
        note += f"{np.mean(predict(test) == labels):.3f}"
        yield Row(f"{work}, float32", mine, "PyTorch, fused Adam", theirs, note)
