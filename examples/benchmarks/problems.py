"""The benchmarks' data, and the objective by which every solver is judged.

A data folder may hold adult, mortgages, cells, jobs, lending, california, visits, news20 and
orl_faces as NAME.npz, with `y` and either `X` or the `data`, `indices`, `indptr` and
`shape` of a CSR matrix; and Fashion-MNIST's train-images-idx3-ubyte.gz and
train-labels-idx1-ubyte.gz.
"""

from __future__ import annotations

import gzip
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler

LOSSES = ("logistic", "squared_hinge", "hinge")
# The rows, columns and classes of the tables that stand in for missing files.
SHAPES = {
    "adult": (50_000, 100),
    "mortgages": (2400, 20),
    "cells": (2000, 56),
    "jobs": (4300, 26, 4),
    "lending": (10_000, 119),
    "orl_faces": (400, 10_000),
    "fashion": (60_000, 784, 10),
}


@dataclass
class Data:
    name: str
    X: Any
    y: np.ndarray

    def __str__(self) -> str:
        labelled = self.y.ndim == 1 and self.y.dtype.kind == "i"
        classes = f", {self.y.max() + 1} classes" if labelled else ""
        return f"{self.name} {self.X.shape[0]:,} x {self.X.shape[1]:,}{classes}"

    def scaled(self) -> Data:
        scaler = TfidfTransformer() if sp.issparse(self.X) else StandardScaler()
        return replace(self, X=scaler.fit_transform(self.X))

    def raw(self) -> Data:
        return replace(self, name=f"unscaled {self.name}")

    def halved(self) -> Data:
        return replace(self, y=(2 * self.y > self.y.max()).astype(int))


def table(n: int, d: int, classes: int = 2) -> Data:
    informative = max(d // 2, min(d, 8))
    options = {"n_informative": informative, "n_redundant": min(d // 5, d - informative)}
    X, y = datasets.make_classification(n, d, n_classes=classes, random_state=1, **options)
    return Data("generated", X, y)


def text(n: int, d: int, classes: int, length: int = 150) -> Data:
    """Term counts that follow Zipf's law; a tenth of a row's words belong to its class."""
    rng = np.random.default_rng(1)
    y, rows = rng.integers(classes, size=n), np.repeat(np.arange(n), length)
    words = (d ** rng.random(len(rows))).astype(int) - 1
    words = np.where(rng.random(len(rows)) < 0.1, (words + 997 * (y[rows] + 1)) % d, words)
    places = rows.astype(np.int32), words.astype(np.int32)
    return Data("generated text", sp.csr_matrix((np.ones(len(rows)), places), (n, d)), y)


def clusters(n: int, d: int, classes: int) -> Data:
    """Gaussian classes that overlap, in correlated columns."""
    rng = np.random.default_rng(1)
    y, centres = rng.integers(classes, size=n), rng.normal(size=(classes, d)) * 4 / d**0.5
    X = centres[y] + rng.normal(size=(n, d))
    return Data("generated clusters", X + X @ rng.normal(size=(d, d)) / (2 * d**0.5), y)


def one_hot(n: int, d: int, fields: int = 10) -> Data:
    """Categorical fields of `d / fields` levels each, and two classes."""
    rng, levels = np.random.default_rng(1), d // fields
    columns = rng.integers(levels, size=(n, fields)) + levels * np.arange(fields)
    X = sp.csr_matrix((np.ones(n * fields), columns.ravel(), fields * np.arange(n + 1)), (n, d))
    return Data("generated one-hot", X, (X @ rng.normal(size=d) > rng.normal(size=n)).astype(int))


def measurements(n: int, d: int) -> Data:
    """Correlated columns, and a numeric target that follows up to 20 of them with heavy tails."""
    rng, factors = np.random.default_rng(1), min(d, 30)
    X = 0.3 * rng.normal(size=(n, factors)) @ rng.normal(size=(factors, d))
    X += rng.normal(size=(n, d))
    return Data("generated", X, X[:, :20].sum(axis=1) + 3 * rng.standard_t(3, n))


def bundled(name: str) -> Data:
    return Data(name, *getattr(datasets, f"load_{name}")(return_X_y=True))


def _stand_in(name: str) -> Data:
    if name == "news20":
        return text(18_000, 50_000, 20)
    if name == "california":
        X, y = datasets.make_regression(20_000, 8, noise=100, random_state=1)
        return Data("generated", X * 10.0 ** np.arange(-2, 6), 1000 * y)
    data = table(*SHAPES[name])
    return replace(data, X=data.X * 10.0 ** (np.arange(data.X.shape[1]) % 4))


def load(folder: Path | None, name: str, rows: int | None = None) -> Data:
    if folder and name == "fashion" and (file := folder / "train-images-idx3-ubyte.gz").exists():
        X = np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=16).reshape(-1, 784)
        labels = gzip.decompress((folder / "train-labels-idx1-ubyte.gz").read_bytes())
        data = Data("Fashion-MNIST", X, np.frombuffer(labels, np.uint8, offset=8).astype(int))
    elif folder and (file := folder / f"{name}.npz").exists():
        with np.load(file) as f:
            parts = None if "X" in f else (f["data"], f["indices"], f["indptr"])
            X = f["X"] if parts is None else sp.csr_matrix(parts, tuple(f["shape"]))
            data = Data(name, X, f["y"] if name == "california" else f["y"].astype(int))
    else:
        data = _stand_in(name)
    return Data(data.name, data.X[:rows].astype(float), data.y[:rows])


def objective(loss: str, data: Data, coef: Any, intercept: Any = 0.0, l1: bool = False) -> float:
    """The mean loss plus the penalty at C = 1."""
    y, coef = data.y, np.reshape(coef, (-1, data.X.shape[1])).astype(float)
    scores = np.asarray(data.X @ coef.T) + intercept
    true = y > 0 if y.ndim == 2 else y[:, None] == np.arange(y.max() + 1)[-len(coef) :]
    margins = np.where(true, scores, -scores)
    if loss == "multiclass_hinge":
        losses = (scores + ~true).max(axis=1) - scores[true]
    elif loss == "logistic":
        softmax = y.ndim == 1 and len(coef) > 1
        losses = logsumexp(scores, axis=1) - scores[true] if softmax else np.logaddexp(0, -margins)
    else:
        losses = np.maximum(1 - margins, 0) ** (2 if loss == "squared_hinge" else 1)
    return float(losses.sum() + (np.abs(coef).sum() if l1 else (coef**2).sum() / 2)) / len(y)
