import pickle
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot as plt
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_blobs
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_losses import (
    LinearLossClassifier,
    LinearLossRegressor,
    LossSearchCV,
    MLPLossClassifier,
    losses,
    plot,
)
from tests.search.setups import Doubler
from tests.setups import ROOT

matplotlib.use("Agg")
X, y = make_blobs(120, centers=2, cluster_std=2.0, random_state=0)


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_margin_curves_follow_the_formulas(ax):
    plot.loss_curves(["hinge", "huber", "cross_entropy", lambda m: m**2], ax=ax)
    m = ax.lines[0].get_xdata()
    huber = np.where(abs(1 - m) <= 1, (1 - m) ** 2 / 2, abs(1 - m) - 0.5)
    for line, values in zip(ax.lines, [np.maximum(0, 1 - m), huber, np.log1p(np.exp(-m)), m**2]):
        np.testing.assert_allclose(line.get_ydata(), values, atol=1e-12)
    assert ax.lines[-1].get_xydata().tolist() == [[-3, 1], [0, 1], [0, 0], [3, 0]]
    assert legend(ax) == ["hinge", "huber", "cross_entropy", "<lambda>", "zero-one"]


@settings(max_examples=5, deadline=None, derandomize=True)
@given(quantile=st.floats(0.01, 0.99), reach=st.floats(0.01, 1e4))
def test_residual_curves_follow_the_formula_and_are_in_view(quantile, reach):
    ax = plot.loss_curves(losses.Quantile(quantile), limits=(-reach, reach), ax=Figure().subplots())
    (line,) = ax.lines
    r, values = line.get_data()
    np.testing.assert_allclose(values, np.where(r > 0, quantile, 1 - quantile) * abs(r))
    assert ax.get_ylim()[0] <= 0 < values.max() <= ax.get_ylim()[1]
    assert ax.get_xlabel().startswith("residual")


@pytest.mark.parametrize(
    ("n_classes", "loss"), [(2, "hinge"), (2, "cross_entropy"), (3, "logistic")]
)
def test_wrong_margins_are_the_misclassified_rows(ax, n_classes, loss):
    X, y = make_blobs(120, centers=n_classes, cluster_std=2.0, random_state=0)
    labels = np.array(["a", "b", "c"])[y]
    model = make_pipeline(StandardScaler(), LinearLossClassifier(loss)).fit(X + 50, labels)
    plot.margins(model, X + 50, labels, ax=ax)
    right, wrong = ax.figure.axes[1].containers
    mistakes = (model.predict(X + 50) != labels).sum()
    assert (right.datavalues.sum(), wrong.datavalues.sum()) == (120 - mistakes, mistakes)
    assert all(bar.get_x() < 0 for bar in wrong if bar.get_height())


def test_each_label_has_a_margin(ax):
    labels = X.mean(axis=0) < X
    plot.margins(LinearLossClassifier().fit(X, labels), X, labels, ax=ax)
    assert sum(bars.datavalues.sum() for bars in ax.figure.axes[1].containers) == labels.size


def test_residuals_lie_under_the_fitted_loss(ax):
    target = 1000 * X[:, 1]
    model = LinearLossRegressor("huber").fit(X[:, :1], target)
    plot.margins(model, X[:, :1], target, ax=ax)
    (r, values), delta = ax.lines[0].get_data(), model.loss_.delta
    expected = np.where(abs(r) <= delta, r**2 / 2, delta * (abs(r) - delta / 2))
    np.testing.assert_allclose(values, expected)
    assert ax.figure.axes[1].containers[0].datavalues.sum() == len(X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", [["_a", "$b^^$"], ["_a", "$b^^$", "<c"]])
def test_boundary_rings_mistakes_and_shows_labels_as_typed(ax, names):
    X, y = make_blobs(120, centers=len(names), cluster_std=2.0, random_state=0)
    frame, labels = pd.DataFrame(X, columns=["$^^$ paid", "_age < 5"]), np.array(names)[y]
    model = LinearLossClassifier("hinge").fit(frame, labels)
    plot.decision_boundary(model, frame, labels, grid_resolution=30, ax=ax)
    ax.figure.draw_without_rendering()  # $^^$ is no valid mathematics
    np.testing.assert_array_equal(
        ax.collections[-1].get_offsets(), X[model.predict(frame) != labels]
    )
    assert legend(ax)[: len(names)] == sorted(names)
    assert [ax.get_xlabel(), ax.get_ylabel()] == list(frame)


def test_the_band_ends_at_a_margin_of_one(ax):
    model = LinearLossClassifier("hinge").fit(X, y)
    plot.decision_boundary(model, X, y, grid_resolution=60, ax=ax)
    for contour, level in zip(ax.collections[2:4], [1, 0]):
        scores = contour.get_paths()[0].vertices @ model.coef_[0] + model.intercept_
        np.testing.assert_allclose(abs(scores), level, atol=1e-9)


def test_training_curves(ax):
    model = MLPLossClassifier(early_stopping=True, max_iter=8, tol=0, random_state=0).fit(X, y)
    training, validation, kept = plot.training_curves(make_pipeline(model), ax=ax).lines
    assert training.get_ydata().tolist() == model.loss_curve_
    assert validation.get_ydata().tolist() == model.validation_loss_curve_
    assert kept.get_xdata()[0] == np.argmin(model.validation_loss_curve_) + 1
    assert ax.get_xlabel() == "epoch"


@pytest.mark.parametrize("solver", ["lbfgs", "newton", "interior-point", "cd", "sdca", "sgd"])
def test_only_stochastic_solvers_count_epochs(ax, solver):
    model = LinearLossClassifier("hinge", solver=solver, max_iter=2, tol=0).fit(X, y)
    expected = "epoch" if solver in ("sdca", "sgd") else "iteration"
    assert plot.training_curves(model, ax=ax).get_xlabel() == expected


@pytest.mark.parametrize(("alphas", "scale"), [([0.1, 0.01, 1], "log"), ([0.1, 0, 1], "symlog")])
def test_search_scores(ax, alphas, scale):
    def _smooth(margin):
        return np.logaddexp(0, -margin)

    pipeline = make_pipeline(StandardScaler(), LinearLossClassifier())
    search = LossSearchCV(pipeline, ["huber", _smooth], alphas, cv=2, scoring="roc_auc").fit(X, y)
    plot.search_scores(search, ax=ax)
    for line, scores in zip(ax.lines, search.cv_results_["mean_test_score"].reshape(2, 3)):
        assert line.get_xydata().tolist() == sorted(map(list, zip(alphas, scores)))
    names = [entry.split(":")[0] for entry in legend(ax)]
    assert names == ["_smooth", "huber", "constant model"] == [*search.summary_.index, names[-1]]
    assert (ax.get_xscale(), ax.get_ylabel()) == (scale, "cross-validated roc_auc")
    figure = plot.margins(search, X, y).figure
    assert figure is plt.gcf()
    plt.close(figure)


@pytest.mark.parametrize(
    ("scoring", "refit"),
    [("neg_log_loss", True), ({"error": "neg_log_loss", "f1": "f1"}, "error")],
)
def test_search_scores_show_errors_as_errors(ax, scoring, refit):
    search = LossSearchCV(LinearLossClassifier(), ["logistic"], cv=2, scoring=scoring, refit=refit)
    curve, constant = plot.search_scores(search.fit(X, y), ax=ax).lines
    assert min(curve.get_ydata()) == -search.best_score_
    assert constant.get_ydata()[0] == pytest.approx(np.log(2))
    assert 0 < ax.get_ylim()[0] < -search.best_score_ < ax.get_ylim()[1]
    assert "lower is better" in ax.get_ylabel() and "neg" not in ax.get_ylabel()
    assert legend(ax)[0] == f"logistic: {-search.best_score_:.4f}"


def test_one_bad_loss_does_not_flatten_the_others(ax):
    tried = [lambda residual: (residual - 100) ** 2, "huber", "mean_error", "squared_error"]
    search = LossSearchCV(LinearLossRegressor(), tried, cv=3)
    with pytest.warns(FitFailedWarning):
        search.fit(X, X[:, 0] + y)
    low, high = plot.search_scores(search, ax=ax).get_ylim()
    assert 0.5 < low < search.summary_["mean_score"].iloc[1] < high < 1.1
    assert legend(ax)[2].endswith("(out of view)") and legend(ax)[3] == "mean_error: failed"


def test_a_search_saved_in_format_1_is_drawn(ax):
    search = pickle.loads((ROOT / "tests/saved/format-1.pickle").read_bytes())["search"]
    plot.search_scores(search, ax=ax)
    assert [entry.split(":")[0] for entry in legend(ax)] == search.summary_.index.tolist()
    assert ax.get_ylabel() == "cross-validated accuracy"


def test_margins_follow_stateless_steps_samplers_and_target_transforms():
    imblearn = pytest.importorskip("imblearn")
    sampler = imblearn.under_sampling.RandomUnderSampler(random_state=0)
    target = np.exp(X[:, 0] / 3)
    for model in [
        make_pipeline(Doubler(), LinearLossClassifier()),
        imblearn.pipeline.make_pipeline(Doubler(), sampler, LinearLossClassifier()),
    ]:
        ax = plot.margins(model.fit(X, y), X, y, ax=Figure().subplots())
        assert legend(ax)[-1] == f"wrong ({(model.predict(X) != y).sum()})"
    model = TransformedTargetRegressor(LinearLossRegressor(), func=np.log, inverse_func=np.exp)
    ax = plot.margins(model.fit(X, target), X, target, ax=Figure().subplots())
    assert np.abs(ax.get_xlim()).max() < 0.05  # log(target) is linear in X


@pytest.mark.parametrize(("library", "maker"), [("pyarrow", "table"), ("polars", "DataFrame")])
def test_boundary_takes_any_table(ax, library, maker):
    table = getattr(pytest.importorskip(library), maker)({"a": X[:, 0], "b": X[:, 1]})
    model = LinearLossClassifier().fit(table, y)
    plot.decision_boundary(model, table, y, grid_resolution=20, ax=ax)
    np.testing.assert_array_equal(ax.collections[-1].get_offsets(), X[model.predict(table) != y])
    assert [ax.get_xlabel(), ax.get_ylabel()] == ["a", "b"]


def test_bad_input(ax):
    model = LinearLossClassifier().fit(X, y)
    wide = np.hstack([X, X])
    for draw, message in [
        (lambda: plot.loss_curves(["hing"]), "Unknown loss 'hing'"),
        (lambda: plot.loss_curves(["hinge"], against="residual"), "not a loss of the residual"),
        (lambda: plot.loss_curves(against="score"), "against must be"),
        (lambda: plot.loss_curves(limits=(1, 1)), "limits must be"),
        (lambda: plot.margins(model, X, y + 1), "y holds 2"),
        (lambda: plot.margins(model, X, y[1:]), "120 rows"),
        (lambda: plot.margins(LogisticRegression().fit(X, y), X, y), "got LogisticRegression"),
        (lambda: plot.decision_boundary(LinearLossRegressor().fit(X, y), X, y), "a classifier"),
        (lambda: plot.decision_boundary(LinearLossClassifier().fit(wide, y), wide, y), "2 col"),
        (lambda: plot.search_scores(model), "LossSearchCV"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()
    with pytest.raises(NotFittedError):
        plot.training_curves(LinearLossClassifier())


def test_matplotlib_is_needed_only_to_draw():
    script = """
import sys
sys.modules.update(dict.fromkeys(["matplotlib", "pandas", "numba", "dask"]))
from sklearn_losses import plot
try:
    plot.loss_curves()
except ImportError as error:
    print(error)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install matplotlib" in output.stdout, output.stderr


def test_a_loss_of_y_and_the_score_has_a_curve_for_each_class(ax):
    plot.loss_curves(lambda y, score: (1 + 2 * y) * np.logaddexp(0, (1 - 2 * y) * score), ax=ax)
    for line, cost in zip(ax.lines, (3, 1)):
        margin, values = line.get_data()
        np.testing.assert_allclose(values, cost * np.logaddexp(0, -margin))


def test_each_quantile_and_a_deviance_are_drawn_against_the_residual(ax):
    plot.loss_curves([losses.Quantile([0.1, 0.9]), "gamma"], ax=ax)
    r = ax.lines[0].get_xdata()
    expected = np.maximum(0.1 * r, -0.9 * r), np.maximum(0.9 * r, -0.1 * r), np.exp(r) - r - 1
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], expected, atol=1e-12)


@pytest.mark.parametrize(("loss", "per_row"), [("poisson", 1), (losses.Quantile([0.1, 0.9]), 2)])
def test_residuals_follow_the_link_and_the_offset(ax, loss, per_row):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(100, 2)), rng.normal(size=100)
    y = rng.poisson(np.exp(offset + X[:, 0]))
    model = LinearLossRegressor(loss).fit(X, y, offset=offset)
    plot.margins(model, X, y, offset=offset, ax=ax)
    predicted = model.raw_predict(X, offset=offset)
    shown = np.log(y[y > 0, None]) - predicted[y > 0] if per_row == 1 else y[:, None] - predicted
    bars = ax.figure.axes[1].patches
    edges = [bar.get_x() for bar in bars] + [np.inf]
    assert [bar.get_height() for bar in bars] == np.histogram(shown, edges)[0].tolist()
    assert len(ax.lines) == per_row


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_nothing_in_a_searchs_plot_hides_anything_else(layout):
    def twin(residual):
        return residual**2 / 2

    def far_off(residual):
        return (residual - 100) ** 2

    tried = ["squared_error", twin, far_off]
    search = LossSearchCV(LinearLossRegressor(), tried, [1e-3, 1e-2, 1e-1, 1e3, 1e6], cv=3)
    ax = Figure(layout=layout).subplots()
    plot.search_scores(search.fit(X, X[:, 0] + y), ax=ax)
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.x1 <= box.x0 < box.x1 <= ax.figure.bbox.x1
    first, second = (each for each in ax.collections if isinstance(each, PathCollection))
    np.testing.assert_allclose(first.get_offsets(), second.get_offsets())
    assert first.get_sizes() < second.get_sizes() and not len(second.get_facecolors())
    assert ax.get_xlim()[0] < 1e-3 and 1e-1 < ax.get_xlim()[1] < 1e3
