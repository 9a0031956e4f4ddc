"""Fits on a real cluster of two worker processes."""

import gc
import os
import pickle
import signal
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GridSearchCV

import sklearn_losses as sl

from .callbacks import After
from .ordered import in_words, objective_and_optimum, ratings
from .reference import Problem, excess

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        # Dask copies a block to another worker if it expects that to beat waiting for its own. A
        # real partition takes far longer to copy than to compute on. These small ones do so only
        # on a slow network, and would otherwise move whenever a busy machine delays one worker.
        dask.config.set({"distributed.scheduler.bandwidth": 1000}),
        distributed.LocalCluster(n_workers=2, processes=True, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    with dask.config.set(scheduler=cluster), cluster.as_current():
        yield cluster


@pytest.fixture
def serial():
    """The same graphs without the cluster's latency."""
    with dask.config.set(scheduler="synchronous"):
        yield


def table(n=1200, classes=2):
    """Unscaled, and sorted by class, so that most partitions hold one class."""
    X, y = make_classification(n, 6, n_informative=4, n_classes=classes, flip_y=0.1, random_state=0)
    order = np.argsort(y, kind="stable")
    return (X * [1, 1e3, 1e-2, 10, 1, 1e5] + [0, 1e4, 0, -50, 0, 0])[order], y[order]


def objective(model, loss, X, y, weights=None):
    return Problem(model, loss, X, y, weights).objective(model.coef_, model.intercept_)


@pytest.mark.parametrize("loss", ["hinge", "logistic", "squared_hinge", "huber"])
def test_a_cluster_reaches_the_optimum(client, loss):
    X, y = table()
    model = sl.LinearLossClassifier(loss).fit(da.from_array(X, (300, -1)), da.from_array(y, 500))
    assert excess(model, loss, X, y) <= 1e-4
    local = clone(model).fit(X, y)
    reached, best = objective(model, loss, X, y), objective(local, loss, X, y)
    assert reached == pytest.approx(best, rel=1e-4)
    assert reached - best <= model.dual_gap_ <= 1e-4 * reached


def test_a_worker_killed_in_mid_fit_changes_nothing(client):
    X, y = table()
    before = client.run(os.getpid)

    def kill():
        held = client.has_what()
        os.kill(before[max(held, key=lambda worker: len(held[worker]))], signal.SIGKILL)

    model = sl.LinearLossClassifier("hinge").set_callbacks(After(3, kill))
    model.fit(da.from_array(X, (300, -1)), da.from_array(y, 300))
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != set(before.values())
    assert model.n_iter_ > 3
    assert excess(model, "hinge", X, y) <= 1e-4


def test_a_users_loss_with_weights_on_a_cluster(client):
    X, y = table()
    weights = np.random.default_rng(0).integers(0, 4, len(y)) * (np.arange(len(y)) >= 300)
    model = sl.LinearLossClassifier(lambda margin: np.maximum(1 - margin, 0) ** 2)
    model.fit(da.from_array(X, (300, -1)), da.from_array(y, 300), da.from_array(weights, 700))
    assert excess(model, "squared_hinge", X, y, weights) <= 1e-4


def test_lazy_results_outlive_what_made_them(client):
    X, y = table()
    model = sl.LinearLossClassifier().fit(X, y)
    lazy = model.loss_samples(da.from_array(X, (300, -1)), da.from_array(y, 500))
    gc.collect()
    client.submit(abs, 1).result()  # the scheduler has now heard of every release
    np.testing.assert_allclose(lazy.compute(), model.loss_samples(X, y), atol=1e-9)


@pytest.mark.parametrize(("solver", "share"), [("lbfgs", 0), ("auto", 0.02)])
def test_no_rows_travel_but_a_sample(client, solver, share):
    def moved():
        return sum(
            client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total).values()
        )

    def sent():
        logs = client.run(lambda dask_worker: list(dask_worker.transfer_outgoing_log))
        return sum(entry["total"] for log in logs.values() for entry in log)

    X = da.random.default_rng(0).normal(size=(400_000, 10), chunks=(100_000, -1))
    X, y = client.persist([X, X[:, 0] + X[:, 1] ** 2 > 1])
    distributed.wait([X, y])
    before = sent(), moved()
    sl.LinearLossClassifier("squared_hinge", solver=solver).fit(X, y)
    assert moved() > before[1]
    sample = 2 * share * 400_000 * (80 + 24)  # with labels, to one worker and then to the client
    assert sent() - before[0] < 400_000 + sample  # one byte a row; a row of X has 80


def test_searches_spread_through_joblib(client):
    X, y = table(300)
    model, losses, alphas = sl.LinearLossClassifier(), ["logistic", "huber"], [1e-2, 1e-4]
    for search in (
        GridSearchCV(model, {"loss": losses, "alpha": alphas}, cv=3),
        sl.LossSearchCV(model, losses, alphas, cv=3),
    ):
        expected = clone(search).fit(X, y).cv_results_["mean_test_score"]
        with joblib.parallel_config(backend="dask"), distributed.get_task_stream(client) as tasks:
            search.set_params(n_jobs=-1).fit(X, y)
        assert tasks.data
        np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected)


def forms(X, y):
    frame = dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=y), npartitions=5)
    filtered = frame.map_partitions(lambda part: part[part.index // 240 != 1])
    array, kept = da.from_array(X, (250, 4)), (np.arange(len(y)) // 240 != 1)
    mask = da.from_array(kept, 250)
    sparse = da.from_array(X, (400, -1)).map_blocks(sp.csr_matrix)
    gaps, everything = da.from_array(X, ((0, 700, 0, 500), 6)), slice(None)
    return {
        "columns in chunks, y in memory": (array, y, everything),
        "empty chunks": (gaps, da.from_array(y, ((1, 0, 1199),)), everything),
        "unknown chunk sizes": (array[mask], da.from_array(y, 250)[mask], kept),
        "CSR chunks": (sparse, da.from_array(y, 77), everything),
        "frame with an empty partition": (filtered.drop(columns="y"), filtered["y"], kept),
        "frame and array": (frame.drop(columns="y"), da.from_array(y, 1000), everything),
    }


@pytest.mark.parametrize("form", forms(*table()))
def test_every_form_gives_the_model_and_lazy_predictions(serial, form):
    X, y = table(classes=3)
    lazy_X, lazy_y, rows = forms(X, y)[form]
    X, y = X[rows], y[rows]
    model = sl.LinearLossClassifier("squared_hinge").fit(lazy_X, lazy_y)
    assert excess(model, "squared_hinge", X, y) <= 1e-4
    local = pd.DataFrame(X).add_prefix("x") if "frame" in form else X
    for method in "predict", "predict_proba", "predict_log_proba", "decision_function":
        lazy = getattr(model, method)(lazy_X)
        assert isinstance(lazy, da.Array)
        np.testing.assert_allclose(lazy.compute(), getattr(model, method)(local), atol=1e-9)
    losses = model.loss_samples(lazy_X, lazy_y).compute()
    np.testing.assert_allclose(losses, model.loss_samples(local, y), atol=1e-9)
    assert model.score(lazy_X, lazy_y) == pytest.approx(accuracy_score(y, model.predict(local)))


def test_text_labels_class_weights_and_validation_data(serial):
    X, codes = table()
    frame = pd.DataFrame(X).add_prefix("x").assign(y=np.array(["no", "yes"])[codes]).iloc[400:]
    lazy = dd.from_pandas(frame, npartitions=4)
    lazy_X, lazy_y, X, y = lazy.drop(columns="y"), lazy["y"], frame.drop(columns="y"), frame["y"]
    model = sl.LinearLossClassifier(class_weight="balanced", tol=1e-8)
    expected = clone(model).fit(X, y, X_val=X, y_val=y)
    model.fit(lazy_X, lazy_y, X_val=lazy_X, y_val=lazy_y)
    assert model.predict(lazy_X).compute().tolist() == expected.predict(X).tolist()
    assert model.validation_loss_curve_[-1] == pytest.approx(
        expected.validation_loss_curve_[-1], 1e-4
    )
    with pytest.raises(ValueError, match="same order"):
        model.predict(lazy_X[list(X.columns[::-1])])


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_linear_regression_with_two_outputs(serial, loss):
    X, _ = table(600)
    y = X[:, [1, 3]] + np.random.default_rng(0).standard_t(3, (600, 2)) * 100
    lazy_X, lazy_y = da.from_array(X, (200, -1)), da.from_array(y, (150, 1))
    model = sl.LinearLossRegressor(loss, l1_ratio=0.5).fit(lazy_X, lazy_y)
    assert excess(model, loss, X, y) <= 1e-4
    assert model.score(lazy_X, lazy_y) == pytest.approx(r2_score(y, model.predict(X)))


@pytest.mark.parametrize("n_chunks", [1, 2, 4])
@pytest.mark.parametrize("weighted", [False, True])
def test_huber_does_not_depend_on_the_chunks_of_rows_sorted_by_y(serial, n_chunks, weighted):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = X[:, 0] + rng.lognormal(size=400)
    X, y = X[np.argsort(y)], np.sort(y)
    counts = rng.integers(0, 4, 400) if weighted else np.ones(400, int)
    model = sl.LinearLossRegressor("huber", tol=1e-10)
    model.fit(da.from_array(X, (400 // n_chunks, -1)), y, counts)
    distances = np.abs(y.repeat(counts) - np.median(y.repeat(counts)))
    assert model.loss_.delta == np.median(distances[distances > 0])
    np.testing.assert_allclose(model.coef_, clone(model).fit(X, y, counts).coef_, atol=1e-4)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_separable_rows_under_a_weak_penalty(serial, loss):
    X, y = 1000 * np.random.default_rng(0).normal(size=(60, 120)), np.arange(60) % 2
    model = sl.LinearLossClassifier(loss, max_iter=100).fit(da.from_array(X, (30, -1)), y)
    assert excess(model, loss, X, y) <= 1e-4


def test_networks_learn_what_no_line_can(serial):
    X = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32) * 100
    y, lazy = X[:, 0] * X[:, 1], da.from_array(X, (150, -1))
    options = {"hidden_layer_sizes": (16,), "tol": 0, "max_iter": 60, "random_state": 0}
    weights = np.arange(400) >= 150  # the first partition weighs nothing
    classifier = sl.MLPLossClassifier("hinge", **options).fit(lazy, y > 0, weights)
    assert classifier.score(X, y > 0) > 0.9
    assert classifier.coefs_[0].dtype == np.float32
    assert sl.MLPLossRegressor(**options).fit(lazy, y).score(X, y) > 0.9


def test_a_later_fit_does_not_change_lazy_predictions(serial):
    X, y = table()
    model = sl.LinearLossClassifier().fit(X, y)
    expected, lazy = model.predict(X), model.predict(da.from_array(X, (500, -1)))
    model.fit(X, 1 - y)
    np.testing.assert_array_equal(lazy.compute(), expected)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sl.LinearLossClassifier(solver="sgd"), "solver='sgd' cannot run on a Dask"),
        (sl.MLPLossClassifier(solver="adam"), "solver='adam' cannot run on a Dask"),
        (sl.MLPLossRegressor(dropout=0.1), "dropout cannot run on a Dask"),
        (sl.LinearLossRegressor(early_stopping=True), "needs X_val"),
        (sl.MetricEmbedder(), "Dask collection"),
        (sl.LossSearchCV(sl.LinearLossClassifier()), "Dask collection"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_computed(model, message):
    def never(*args, **kwargs):
        raise AssertionError("something was computed")

    with dask.config.set(scheduler=never), pytest.raises(ValueError, match=message):
        model.fit(*map(da.from_array, table()))


def test_bad_data_are_named(serial):
    X, y = table()
    model = sl.LinearLossClassifier()
    with pytest.raises(ValueError, match="X has 1200 rows, y has 1199"):
        model.fit(da.from_array(X, (500, -1)), da.from_array(y[1:], 500))
    with pytest.raises(ValueError, match="only one class"):
        model.fit(da.from_array(X, (500, -1)), da.from_array(0 * y, 500))
    with pytest.raises(ValueError, match="Dask collection"):
        model.partial_fit(da.from_array(X), y, classes=[0, 1])
    X[700, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN .* column 2"):
        model.fit(da.from_array(X, (500, -1)), y)


def test_the_model_loads_and_the_package_imports_without_dask(serial, tmp_path):
    X, y = table()
    model = sl.LinearLossClassifier("hinge").fit(da.from_array(X, (500, -1)), y)
    (tmp_path / "model").write_bytes(pickle.dumps((model, X, model.predict(X))))
    script = (
        "import pickle, sys; model, X, labels = pickle.load(open(sys.argv[1], 'rb'));"
        "assert (model.predict(X) == labels).all(); model.fit(X, labels);"
        "assert not {'dask', 'distributed'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)


def test_counts_with_an_offset_and_bounds_give_the_model_of_rows_in_memory(serial):
    X, rng = table()[0], np.random.default_rng(0)
    offset = rng.normal(size=len(X))
    y = np.sort(rng.poisson(np.exp(offset + X[:, 0] / 3))).astype(float)
    rows, known = da.from_array(X, (500, -1)), da.from_array(offset, 700)
    model = sl.LinearLossRegressor("poisson", lower_bounds=0, penalty_factor={0: 0})
    local = clone(model).fit(X, y, offset=offset)
    model.fit(rows, y, offset=known)
    assert model.alpha_ == pytest.approx(local.alpha_) and model.coef_.min() >= 0
    assert excess(model, "poisson", X, y, None, offset) <= 1e-4
    expected = model.predict(X, offset=offset)
    for lazy, given in (rows, known), (dd.from_dask_array(rows), offset):
        np.testing.assert_allclose(model.predict(lazy, offset=given).compute(), expected)
    assert model.score(rows, y, offset=known) == pytest.approx(r2_score(y, expected))
    found = model.loss_samples(rows, y, offset=known).compute()
    np.testing.assert_allclose(found, model.loss_samples(X, y, offset=offset))
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(rows)
    y[1100] = -1
    with pytest.raises(ValueError, match="row 1100 has -1"):
        model.fit(rows, y)


def test_a_list_of_levels_on_partitions(serial):
    X = table(300)[0]
    rows, y = da.from_array(X, (200, -1)), X[:, 0] + np.sin(np.arange(300))
    model = sl.LinearLossRegressor(sl.losses.Expectile([0.1, 0.5, 0.9])).fit(rows, y)
    assert excess(model, "expectile", X, y) <= 1e-4
    np.testing.assert_allclose(model.predict(rows).compute(), model.predict(X))
    assert model.score(rows, y) == pytest.approx(model.score(X, y))


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_ordered_classes_reach_their_optimum(client, loss):
    X, ranks, _ = ratings(300)
    X, ranks = X[np.argsort(ranks)], np.sort(ranks)  # no partition holds every class
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abcd")).assign(y=in_words(ranks)), 2)
    model = sl.LinearLossClassifier(sl.losses.Ordinal(loss)).fit(frame[list("abcd")], frame["y"])
    found, optimum = objective_and_optimum(model, loss, X, ranks)
    assert found - optimum - 1e-7 <= model.dual_gap_ <= 1e-4 * found
    local = clone(model).fit(rows := frame[list("abcd")].compute(), in_words(ranks))
    chances = model.predict_proba(frame[list("abcd")]).compute()
    assert np.abs(chances - local.predict_proba(rows)).mean() < 5e-3


def test_a_network_of_ordered_classes_is_the_one_in_memory(serial):
    X, ranks, _ = ratings(300)
    model = sl.MLPLossClassifier("ordinal", hidden_layer_sizes=(4,), solver="lbfgs", random_state=0)
    model.set_params(max_iter=8, tol=0).fit(da.from_array(X, (150, -1)), da.from_array(ranks, 150))
    assert np.allclose(model.thresholds_, clone(model).fit(X, ranks).thresholds_, atol=1e-4)


def test_an_ordinal_model_has_the_standard_errors_that_it_has_in_memory(serial):
    X, ranks, _ = ratings(300)
    model = sl.LinearLossClassifier("ordinal", alpha=0).fit(X, ranks)
    table = sl.coef_table(model, da.from_array(X, (170, -1)), da.from_array(ranks, 170))
    assert np.allclose(table["std_error"], sl.coef_table(model, X, ranks)["std_error"])
