"""MetricEmbedder, as its users meet it."""

import math
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from sklearn_losses import MetricEmbedder, losses, mine_triplets

NAMES = ["contrastive", "triplet", "circle", "proxy_circle"]
rng = np.random.default_rng(0)
y = np.arange(180) % 3
X = np.hstack([5 * np.eye(3)[y], np.zeros((180, 9))]) + rng.normal(size=(180, 12))
X[:, 3:] *= 30  # noise that hides the classes from a plain distance
PAIRS = rng.integers(0, 180, (600, 2))
SIMILAR = y[PAIRS[:, 0]] == y[PAIRS[:, 1]]
TRIPLETS = mine_triplets(X, y, "all", max_triplets=400, random_state=0)


def embedder(loss="triplet", **parameters):
    return MetricEmbedder(loss, **{"random_state": 0, "max_iter": 40, "tol": 0} | parameters)


def auc(model):
    return roc_auc_score(SIMILAR, -model.pair_distance(X[PAIRS[:, 0]], X[PAIRS[:, 1]]))


def fit(model, supervision, order=None):
    order = np.arange(len(X)) if order is None else order
    place, shuffle = np.argsort(order), np.random.default_rng(order[0]).permutation
    if supervision == "pairs":
        chosen = shuffle(len(PAIRS))
        return model.fit_pairs(X[order], place[PAIRS[chosen]], SIMILAR[chosen])
    if supervision == "triplets":
        return model.fit_triplets(X[order], place[shuffle(TRIPLETS)])
    return model.fit(X[order], y[order])


class Springs(losses.RankingLoss):
    @staticmethod
    def value(distances, positive, negative):
        return (positive * distances**2 + negative * np.maximum(1 - distances, 0) ** 2).mean(axis=1)


@pytest.mark.filterwarnings("ignore:With one component")  # which some checks ask for
def test_scikit_learn_contract():
    check_estimator(MetricEmbedder(), on_skip=None)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize(
    ("loss", "supervision"),
    [(name, "labels") for name in NAMES]
    + [(name, kind) for name in NAMES[:3] for kind in ("pairs", "triplets")],
)
def test_every_loss_learns_from_every_supervision(loss, supervision, solver):
    model = fit(embedder(loss, solver=solver, n_components=3, max_iter=80), supervision)
    assert auc(model) > 0.97
    assert model.n_iter_ == len(model.loss_curve_) == 80


def test_curve_is_the_stated_objective():
    model = embedder(
        losses.Contrastive(1.0), solver="lbfgs", alpha=0.1, normalize=False, max_iter=5
    )
    weights = model.fit_pairs(X, PAIRS[:200], SIMILAR[:200]).coefs_[0] * X.std(axis=0)[:, None]
    points = model.transform(X)
    d = np.array([math.dist(points[a], points[b]) for a, b in PAIRS[:200]])
    loss = d[SIMILAR[:200]].mean() + np.maximum(1 - d[~SIMILAR[:200]], 0).mean()
    assert model.loss_curve_[-1] == pytest.approx(loss + 0.05 * (weights**2).sum(), rel=1e-5)

    model = embedder(losses.Triplet(0.5, "hard"), solver="lbfgs", alpha=0, max_iter=2)
    points = model.fit_triplets(X, TRIPLETS).transform(X)
    gaps = [
        math.dist(points[a], points[n]) - math.dist(points[a], points[p]) for a, p, n in TRIPLETS
    ]
    assert model.loss_curve_[-1] == pytest.approx(np.mean([max(0, 0.5 - gap) for gap in gaps]))

    model = embedder("proxy_circle", solver="lbfgs", alpha=0, max_iter=3).fit(X, y)
    expected = model.loss_(y, model.transform(X), model.class_vectors_)
    assert model.loss_curve_[-1] == pytest.approx(expected)


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(
    seed=st.integers(0, 10**6),
    case=st.sampled_from(
        [
            ("proxy_circle", "labels"),
            ("triplet", "labels"),
            ("circle", "pairs"),
            ("contrastive", "triplets"),
        ]
    ),
    solver=st.sampled_from(["adam", "lbfgs"]),
    early=st.booleans(),
)
def test_row_order_does_not_matter(seed, case, solver, early):
    a, b = (
        fit(
            embedder(
                case[0], solver=solver, early_stopping=early, max_iter=4, hidden_layer_sizes=8
            ),
            case[1],
            order,
        )
        for order in (None, np.random.default_rng(seed).permutation(len(X)))
    )
    assert_array_equal(a.transform(X), b.transform(X))


@pytest.mark.parametrize("loss", NAMES)
def test_input_forms_agree(loss):
    expected = embedder(loss, max_iter=3).fit(X, y).transform(X)
    frame = pd.DataFrame(X, columns=list("abcdefghijkl"))
    for form in (sp.csr_array(X), frame):
        found = embedder(loss, max_iter=3).fit(form, np.array(["z", "a", "m"])[y]).transform(form)
        assert_allclose(found, expected, atol=1e-5)
    single = X.astype(np.float32)
    assert embedder(loss, max_iter=3).fit(single, y).transform(single).dtype == np.float32


def test_grid_over_loss_in_a_pipeline():
    pipe = make_pipeline(MetricEmbedder(n_components=3, random_state=0), KNeighborsClassifier(3))
    search = GridSearchCV(pipe, {"metricembedder__loss": NAMES}, cv=2).fit(X, y)
    assert search.cv_results_["mean_test_score"].min() > 0.9


def test_frames_out_and_saved_models():
    model = embedder("proxy_circle", n_components=2).set_output(transform="pandas").fit(X, y)
    assert list(model.transform(X).columns) == ["metricembedder0", "metricembedder1"]
    assert isinstance(model.pair_distance(X, X), np.ndarray)
    saved = pickle.dumps(model)
    assert b"sklearn_losses._" not in saved
    assert_array_equal(
        pickle.loads(saved).set_params(normalize=False).transform(X), model.transform(X)
    )


def test_anchors_have_positives_among_thousands_of_classes():
    shares = []

    class Watched(losses.Contrastive):
        def value_and_derivative(self, distances, positive, negative, margin):
            shares.append(positive.any(axis=1).mean())
            return losses.Contrastive.value_and_derivative(distances, positive, negative, margin)

    embedder(Watched(), max_iter=1).fit(rng.normal(size=(6000, 3)), np.arange(6000) % 3000)
    assert np.mean(shares) > 0.98


@pytest.mark.parametrize("loss", NAMES)
def test_early_stopping_and_warm_start(loss):
    model = embedder(loss, early_stopping=True, n_iter_no_change=3).fit(X, y)
    assert model.best_iteration_ == np.argmin(model.validation_loss_curve_) + 1
    model = embedder(loss, alpha=0).fit(X, y, X_val=X[:30], y_val=y[:30])
    before, vectors = model.transform(X), getattr(model, "class_vectors_", None)
    assert model.validation_loss_curve_[-1] == pytest.approx(
        model.loss_(y[:30], before[:30], vectors)
    )
    model.set_params(warm_start=True, learning_rate_init=1e-9, max_iter=1).fit(X[:90], y[:90])
    assert_allclose(model.transform(X), before, atol=1e-6)
    if vectors is not None:
        assert_allclose(model.class_vectors_, vectors, atol=1e-6)


@pytest.mark.parametrize("supervision", ["labels", "pairs", "triplets"])
def test_a_users_loss_needs_only_its_value(supervision):
    assert auc(fit(embedder(Springs(), batch_size=24, max_iter=15), supervision)) > 0.97


@pytest.mark.parametrize(
    ("formulas", "cause"),
    [
        ({"value": lambda d, p, n: d.sum(axis=1) * np.nan}, "NaN"),
        ({"value": lambda d, p, n: d.sum()}, "shape"),
        ({"value": lambda d, p, n: d.nothing}, "raised AttributeError"),
        ({"value": lambda d, p, n: (d * d.T.sum()).sum(axis=1)}, "only on that anchor"),
        ({"derivative": lambda d, p, n: d}, "does not match"),
    ],
)
def test_a_wrong_loss_is_named(formulas, cause):
    wrong = type("Wrong", (Springs,), {name: staticmethod(f) for name, f in formulas.items()})
    with pytest.raises(ValueError, match=rf"Wrong\(\).*{cause}"):
        embedder(wrong()).fit(X, y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.fit_pairs(X, [[0, 180], [0, 1]], [1, 0]), "index 180.*out of range"),
        (lambda m: m.fit_triplets(X, [[0, 3, -1]]), "index -1.*out of range"),
        (lambda m: m.fit_triplets(X, [[0, 3, 1.5]]), "whole row indices"),
        (lambda m: m.fit_triplets(X, PAIRS), r"shape \(n_triplets, 3\)"),
        (lambda m: m.fit_pairs(X, [[0, 1]], [False]), "no similar pair"),
        (lambda m: m.fit_pairs(X, [[0, 1]], [2]), "similar must hold"),
        (lambda m: m.fit(X[:, :2], np.arange(180)), "no similar pair"),
        (lambda m: m.fit(X, 0 * y), "no dissimilar pair"),
        (lambda m: m.fit(X * np.nan, y), "NaN"),
        (lambda m: m.fit(pytest.importorskip("dask.array").from_array(X), y), "Dask"),
        (lambda m: m.set_params(loss="hinge").fit(X, y), "does not suit"),
        (lambda m: m.set_params(loss="proxy_circle").fit_triplets(X, TRIPLETS), "needs fit"),
        (lambda m: m.pair_distance(X, X[:1]), "X_b has 1"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(call, message):
    model = embedder(max_iter=1).fit(X, y)
    before = model.transform(X)
    with pytest.raises(ValueError, match=message):
        call(model)
    assert_array_equal(model.transform(X), before)


def test_memory_is_linear_in_rows_and_quadratic_in_the_batch():
    def peak(n, batch):
        data, labels = rng.normal(size=(n, 4)), np.arange(n) % 10
        tracemalloc.start()
        embedder(batch_size=batch, max_iter=1).fit(data, labels)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    embedder(max_iter=1).fit(X, y)  # load the compiled code first
    base = peak(4096, 256)
    assert peak(8192, 256) < 2 * base and peak(4096, 512) < 4.2 * base


@pytest.mark.parametrize("options", [{}, {"hidden_layer_sizes": 32}, {"normalize": False}], ids=str)
def test_hard_mining_does_not_collapse_under_wrong_labels(options):
    rng = np.random.default_rng(0)
    labels = np.arange(800) % 40
    points = rng.normal(size=(40, 16))[labels] + rng.normal(size=(800, 16))
    labels = np.where(rng.random(800) < 0.05, rng.integers(40, size=800), labels)
    hard, every = (
        pdist(embedder(loss, max_iter=100, **options).fit_transform(points, labels)).mean()
        for loss in (losses.Triplet(mining="hard"), losses.Triplet())
    )
    assert 0.7 * every < hard < 2 * every


def test_rare_columns_do_not_drown_the_others():
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 3
    topics = rng.random((600, 12)) < np.where(np.arange(12) % 3 == labels[:, None], 0.6, 0.05)
    words = sp.csr_array(np.hstack([topics, rng.random((600, 1500)) < 0.005]) * 1.0)
    pipe = make_pipeline(embedder(n_components=8), KNeighborsClassifier(3))
    assert pipe.fit(words[:300], labels[:300]).score(words[300:], labels[300:]) > 0.8
