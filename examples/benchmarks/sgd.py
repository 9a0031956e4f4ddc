"""`solver="sgd"` against `SGDClassifier(n_jobs=2)`, at C = 1."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from problems import LOSSES, Data, load, objective
from sklearn.linear_model import SGDClassifier
from timing import Row, best_time

from sklearn_losses import LinearLossClassifier


def seconds(model: object, data: Data) -> float:
    return best_time(partial(model.fit, data.X, data.y), 0.3)[0]


def models(data: Data, loss: str) -> tuple[LinearLossClassifier, SGDClassifier]:
    name = "log_loss" if loss == "logistic" else loss
    peer = SGDClassifier(name, alpha=1 / len(data.y), n_jobs=2, random_state=0)
    return LinearLossClassifier(loss, solver="sgd", tol=0, random_state=0), peer


def compare(data: Data, loss: str) -> Iterator[Row]:
    ours, peer = models(data, loss)
    if data.y.max() == 1 or loss != "logistic":  # with more classes its model is not the softmax
        theirs = seconds(peer, data)
        target = objective(loss, data, peer.coef_, peer.intercept_)
        for epochs in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256):
            ours.set_params(max_iter=epochs).fit(data.X, data.y)
            if objective(loss, data, ours.coef_, ours.intercept_) <= target:
                break
        work, note = (
            f"{data}, {loss}, to the peer's objective",
            f"{epochs} and {peer.n_iter_} epochs",
        )
        yield Row(work, seconds(ours, data), "SGDClassifier", theirs, note)
    yield epoch(data, loss)


def epoch(data: Data, loss: str) -> Row:
    ours, peer = models(data, loss)
    ours.set_params(max_iter=20)
    peer.set_params(max_iter=20, tol=None)
    mine, theirs = (seconds(model, data) / 20 for model in (ours, peer))
    return Row(f"{data}, {loss}, each of 20 epochs", mine, "SGDClassifier", theirs)


def run(folder: Path | None) -> Iterator[Row]:
    news = load(folder, "news20").scaled()
    tables = (load(folder, name).scaled() for name in ("adult", "jobs"))
    for data in *tables, news.halved(), news:
        for loss in LOSSES:
            yield from compare(data, loss)
