"""An offset that is a column of X: the model with that argument, in tools that pass only X."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.inspection import partial_dependence
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import (
    KFold,
    TunedThresholdClassifierCV,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_losses import (
    LinearLossClassifier,
    LinearLossRegressor,
    LossSearchCV,
    MLPLossClassifier,
    MLPLossRegressor,
    coef_table,
    plot,
)
from tests.setups import ROOT

rng = np.random.default_rng(0)
REST, OFFSET = rng.normal(size=(200, 2)), rng.normal(size=200)
X = np.insert(REST, 1, OFFSET, axis=1)
FRAME = pd.DataFrame(X, columns=["a", "known", "b"])
SCORE = REST @ [0.5, -0.5] + OFFSET
COUNTS, LABELS = rng.poisson(np.exp(SCORE)), 1 * (rng.random(200) < expit(SCORE))
SMALL = {"hidden_layer_sizes": (4,), "max_iter": 5, "tol": 0, "alpha": 0.01, "random_state": 0}
MODELS = [
    LinearLossClassifier("hinge", random_state=0),
    LinearLossRegressor("poisson", random_state=0),
    LinearLossRegressor("huber", random_state=0),
    LinearLossClassifier("ordinal", random_state=0),
    MLPLossClassifier(**SMALL),
    MLPLossRegressor("poisson", **SMALL),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda m: f"{type(m).__name__}-{m.loss}")


def pair(model, column=1):
    y = LABELS if is_classifier(model) else COUNTS
    return clone(model).set_params(offset_column=column), clone(model), y


@each_model
@pytest.mark.parametrize(
    ("form", "column"), [(np.asarray, 1), (sp.csr_array, -2), (lambda X: FRAME, "known")]
)
def test_it_is_the_model_with_that_offset(model, form, column):
    ours, twin, y = pair(model, column)
    rest = form(REST) if column != "known" else FRAME[["a", "b"]]
    ours.fit(form(X), y), twin.fit(rest, y, offset=OFFSET)
    ours = pickle.loads(pickle.dumps(ours))
    for method in "raw_predict", "predict_proba" if is_classifier(model) else "predict":
        expected = getattr(twin, method)(rest, offset=OFFSET)
        assert_allclose(getattr(ours, method)(form(X)), expected, rtol=1e-6, atol=1e-9)
    assert_allclose(
        ours.loss_samples(form(X), y), twin.loss_samples(rest, y, offset=OFFSET), 0, 1e-6
    )
    assert ours.score(form(X), y) == pytest.approx(twin.score(rest, y, offset=OFFSET))
    assert_allclose(ours.raw_predict(form(X), offset=2), ours.raw_predict(form(X)) + 2)
    assert ours.n_features_in_ == 3
    if hasattr(ours, "coef_"):
        assert_allclose(ours.coef_, np.insert(twin.coef_, 1, 1, axis=-1), rtol=1e-6)
        assert ours.coef_.ravel()[1] == 1
    else:
        assert_allclose(ours.hidden_features(form(X)), twin.hidden_features(rest), atol=1e-9)


@each_model
def test_streams_warm_starts_and_validation_rows(model):
    ours, twin, y = pair(model)
    classes = {"classes": [0, 1]} if is_classifier(model) else {}
    for rows in slice(100), slice(100, 200):
        ours.partial_fit(X[rows], y[rows], **classes)
        twin.partial_fit(REST[rows], y[rows], offset=OFFSET[rows], **classes)
    assert_allclose(ours.raw_predict(X), twin.raw_predict(REST, offset=OFFSET))
    ours.set_params(warm_start=True).fit(X, y, X_val=X[:50], y_val=y[:50])
    twin.set_params(warm_start=True)
    twin.fit(REST, y, offset=OFFSET, X_val=REST[:50], y_val=y[:50], offset_val=OFFSET[:50])
    assert_allclose(ours.validation_loss_curve_, twin.validation_loss_curve_)
    before = ours.raw_predict(X)
    for method in "fit", "partial_fit":
        with pytest.raises(ValueError, match="offset_column was 1, not 0"):
            getattr(ours.set_params(offset_column=0), method)(X, y)
    assert_array_equal(ours.raw_predict(X), before)


def test_under_a_loss_of_several_scores_it_is_the_first_ones():
    ours, twin, y = pair(LinearLossRegressor("gaussian", alpha=0))
    more = 0.1 * REST
    ours.fit(X, y, offset=more), twin.fit(REST, y, offset=more + np.outer(OFFSET, [1, 0]))
    assert_allclose(ours.coef_, np.insert(twin.coef_, 1, [1, 0], axis=1))
    assert_allclose(ours.raw_predict(X, offset=more), X @ ours.coef_.T + ours.intercept_ + more)
    table = coef_table(ours, X, y, offset=more).xs("x1", level="column")
    assert table.coef.tolist() == [1, 0] and (table.note == "offset").all()


def test_bounds_and_factors_go_by_the_columns_of_x_and_pass_it_by():
    model = LinearLossRegressor("poisson", upper_bounds=0.1, lower_bounds={2: -0.2})
    model.set_params(offset_column=1, penalty_factor=[1, 1e9, 1]).fit(X, COUNTS)
    assert_array_equal(model.coef_, [0.1, 1, -0.2])


def test_cross_val_predict_and_named_scorers():
    ours, twin, y = pair(MODELS[1])
    expected, deviances = np.empty(200), []
    for train, test in KFold(3).split(X):
        twin.fit(REST[train], y[train], offset=OFFSET[train])
        expected[test] = twin.predict(REST[test], offset=OFFSET[test])
        deviances.append(mean_poisson_deviance(y[test], expected[test]))
    assert_allclose(cross_val_predict(ours, X, y, cv=3), expected)
    assert_allclose(
        -cross_val_score(ours, X, y, cv=3, scoring="neg_mean_poisson_deviance"), deviances
    )


def test_partial_dependence():
    model = LinearLossRegressor("poisson", offset_column="known").fit(FRAME, COUNTS)
    found = partial_dependence(model, FRAME, ["a"], grid_resolution=3)
    others = np.exp(model.intercept_ + OFFSET + model.coef_[2] * FRAME["b"]).mean()
    assert_allclose(found["average"][0], others * np.exp(model.coef_[0] * found["grid_values"][0]))


@pytest.mark.parametrize("tool", [CalibratedClassifierCV, TunedThresholdClassifierCV])
def test_wrappers_of_a_classifier(tool):
    wrapper = tool(LinearLossClassifier(offset_column=1), cv=2).fit(X, LABELS)
    assert_array_equal(wrapper.predict([[0, -9, 0], [0, 9, 0]]), [0, 1])


def test_the_plot_of_margins():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    ours, twin, y = pair(MODELS[0])
    drawn = (
        plot.margins(ours.fit(X, y), X, y),
        plot.margins(twin.fit(REST, y, offset=OFFSET), REST, y, offset=OFFSET),
    )
    found, expected = ([bar.get_height() for bar in ax.figure.axes[1].patches] for ax in drawn)
    pyplot.close("all")
    assert found == expected and sum(found) == 200


@pytest.mark.parametrize("cv", [3, "loo"])
def test_a_search_of_a_pipeline_and_its_table(cv):
    def search(model):
        steps = ColumnTransformer(
            [("scale", StandardScaler(), ["a", "b"])], remainder="passthrough"
        )
        pipeline = make_pipeline(steps, model).set_output(transform="pandas")
        return LossSearchCV(pipeline, ["poisson"], cv=cv)

    ours = search(LinearLossRegressor(offset_column="known")).fit(FRAME, COUNTS)
    twin = search(LinearLossRegressor()).fit(FRAME[["a", "b"]], COUNTS, offset=OFFSET)
    assert_allclose(ours.cv_results_["mean_test_score"], twin.cv_results_["mean_test_score"])
    assert ours.constant_score_ == pytest.approx(twin.constant_score_, nan_ok=False)


def test_its_row_of_the_table_has_no_error():
    ours, twin, y = pair(MODELS[1], "known")
    table = coef_table(ours.fit(FRAME, y), FRAME, y)
    expected = coef_table(twin.fit(REST, y, offset=OFFSET), REST, y, offset=OFFSET)
    assert_allclose(table.drop("known").std_error, expected.std_error)
    assert table.loc["known", ["coef", "note"]].tolist() == [1, "offset"]
    assert np.isnan(table.p_value["known"])


@each_model
@pytest.mark.parametrize("data", [X, X.astype(np.float32), FRAME], ids=["f8", "f4", "frame"])
def test_onnx(model, data):
    pytest.importorskip("skl2onnx", exc_type=ImportError)
    from onnxruntime import InferenceSession
    from skl2onnx import to_onnx

    import sklearn_losses.onnx  # noqa: F401

    ours, _, y = pair(model)
    options = {"zipmap": False} if is_classifier(model) else None
    session = InferenceSession(
        to_onnx(ours.fit(data, y), data[:1], options=options).SerializeToString()
    )
    inputs = {name: FRAME[[name]].to_numpy() for name in FRAME} if data is FRAME else {"X": data}
    expected = ours.predict_proba(data) if is_classifier(model) else ours.predict(data)[:, None]
    assert_allclose(session.run(None, inputs)[-1], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("model", MODELS[:2], ids=["classifier", "regressor"])
def test_dask(model):
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    pytest.importorskip("distributed")
    ours, twin, y = pair(
        clone(model).set_params(loss="logistic") if is_classifier(model) else model
    )
    twin.fit(REST, y, offset=OFFSET)
    with dask.config.set(scheduler="synchronous"):
        blocks = da.from_array(X, (120, 2))
        found = ours.fit(blocks, y).raw_predict(blocks).compute()
        assert ours.score(blocks, y) == pytest.approx(twin.score(REST, y, offset=OFFSET), abs=1e-4)
    assert_allclose(found, twin.raw_predict(REST, offset=OFFSET), atol=1e-4)


@pytest.mark.parametrize(
    ("column", "data", "y", "message"),
    [
        ("years", FRAME, LABELS, "offset_column names the column 'years'"),
        ("known", X, LABELS, "X has no column names"),
        (3, X, LABELS, "offset_column names the column 3"),
        (1.0, X, LABELS, "name or position"),
        (0, X[:, :1], LABELS, "needs another"),
        (1, X * [1, np.inf, 1], LABELS, "offset_column of X contains NaN or infinity"),
        (1, X * [1, 1, np.nan], LABELS, "NaN .* in column 2"),
        (1, X, np.arange(200) % 3, "offset_column, being one"),
    ],
)
def test_refusals(column, data, y, message):
    with pytest.raises(ValueError, match=message):
        LinearLossClassifier(offset_column=column).fit(data, y)


def test_models_of_earlier_formats_have_none():
    for version in 1, 2:
        old = pickle.loads((ROOT / "tests" / "saved" / f"format-{version}.pickle").read_bytes())
        for name in "linear_classifier", "linear_regressor", "mlp_classifier", "mlp_regressor":
            assert clone(old[name]).offset_column is None
