"""Exported graphs under onnxruntime, against the estimators' own predictions."""

import inspect

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import sklearn_losses as sl
from tests.ordered import in_words, ratings
from tests.setups import ESTIMATORS, each

# Extras. skl2onnx also fails to import under a scikit-learn that is too new for it.
to_onnx = pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx
onnxruntime, onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")
pytest.importorskip("sklearn_losses.onnx")

CLASSIFIERS = [setup for setup in ESTIMATORS if is_classifier(setup.make())]
REGRESSORS = [setup for setup in ESTIMATORS if setup.regressor]
LINEAR = CLASSIFIERS[0]
PRECISIONS = pytest.mark.parametrize(
    ("fitted", "served"), [("f8", "f8"), ("f8", "f4"), ("f4", "f4"), ("f4", "f8")]
)


class Shares(sl.losses.PointwiseLoss):
    link = "logit"

    def value(self, y, score):
        return np.logaddexp(0, score) - y * score


def run(model, X, options=None, more_inputs=None, **arguments):
    """The outputs of the model's graph, in order. Probabilities are a matrix by default."""
    if options is None and is_classifier(model):
        options = {"zipmap": False}
    graph = to_onnx(model, X[:1], options=options, **arguments)
    onnx.checker.check_model(graph, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), settings)
    inputs = {c: X[[c]].to_numpy() for c in X} if isinstance(X, pd.DataFrame) else {"X": X}
    return session.run(None, inputs | (more_inputs or {}))


def assert_close(found, expected):
    """Within 1e-4 of each output's spread."""
    expected = np.reshape(expected, (len(expected), -1))
    assert found.shape == expected.shape
    assert (np.abs(found - expected) <= 1e-4 * expected.std(axis=0)).all()


def assert_classifies_alike(model, X, **arguments):
    labels, probabilities = run(model, X, **arguments)
    assert_array_equal(labels, model.predict(X))
    assert_allclose(probabilities, model.predict_proba(X), rtol=1e-4, atol=1e-6)


def labelled(setup, kind):
    X, y = setup.data(classes=2 if kind == "two" else 4)
    return X, np.c_[y > 0, y == 2, X[:, 2] > 1].astype(int) if kind == "several" else y


@each(CLASSIFIERS)
@pytest.mark.parametrize("kind", ["two", "many", "several"])
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_classifiers(setup, kind, loss):
    X, y = labelled(setup, kind)
    assert_classifies_alike(setup.brief(loss=loss, max_iter=20).fit(X, y), X.astype("f4"))


@pytest.mark.parametrize("kind", ["two", "many"])
@pytest.mark.parametrize("loss", ["multiclass_hinge", "kl_divergence", lambda m: np.exp(-m)])
def test_other_losses_and_raw_scores(kind, loss):
    X, y = labelled(LINEAR, kind)
    model = LINEAR.make(loss=loss).fit(X, y)
    assert_classifies_alike(model, X)
    scores = model.decision_function(X)
    found = run(model, X, {"zipmap": False, "raw_scores": True})[1]
    assert_close(found, np.c_[-scores, scores] if kind == "two" else scores)


@pytest.mark.parametrize("kind", ["two", "many", "several"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_probabilities_stay_off_0_and_1_and_on_the_side_of_the_label(kind, dtype):
    X, y = labelled(LINEAR, kind)
    model = LINEAR.make(loss="hinge").fit(X, y)
    model.score_offset_ = np.linspace(3, -3, len(model.coef_))  # enough to change the likeliest
    model.score_multiplier_ = np.ones(len(model.coef_))
    X = np.r_[X, 1e6 * X].astype(dtype)
    assert_classifies_alike(model, X)
    labels, probabilities = run(model, X)
    assert 0 < probabilities.min() < probabilities.max() < 1
    assert_array_equal(probabilities > 0.5 if y.ndim == 2 else probabilities.argmax(1), labels)


@each(REGRESSORS)
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_regressors(setup, n_outputs):
    X, y = setup.data()
    y = y if n_outputs == 1 else np.c_[y, 1e4 * X[:, 2], 5 + y**2]
    model = setup.brief(loss=lambda r: np.sqrt(1 + r * r)).fit(X, y)
    assert_close(*run(model, X), model.predict(X))


@each(REGRESSORS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_links_and_lists_of_quantiles(setup, dtype):
    X, y = setup.data()
    far = np.r_[X, -9 * X].astype(dtype)
    counts = setup.brief(loss="poisson").fit(X, np.round(np.exp(y / 2)))
    assert_close(*run(counts, X.astype(dtype)), counts.predict(X))
    shares = setup.brief(loss=Shares()).fit(X, 1 / (1 + np.exp(-y)))
    assert_close(*run(shares, far), shares.predict(far))
    model = setup.brief(loss=sl.losses.Quantile([0.1, 0.5, 0.9])).fit(X, y * (3 + X[:, 2]))
    assert (np.diff(model.raw_predict(far)) < 0).any()  # the lines cross
    assert_close(*run(model, far), model.predict(far))


def test_an_offset_is_a_second_input():
    X, y = LINEAR.data(classes=3)
    X = X.astype("f4")
    offsets = np.random.default_rng(0).normal(size=(len(y), 3)).astype("f4")
    pipeline = make_pipeline(StandardScaler(), sl.LinearLossRegressor("poisson"))
    search = sl.LossSearchCV(pipeline, alphas=[0.1], cv=2).fit(X, y, offset=offsets[:, 0] / 9)
    (found,) = run(search, X, more_inputs={"offset": offsets[:, 1:2]})
    assert_close(found, search.predict(X, offset=offsets[:, 1]))
    model = LINEAR.make().fit(X, y, offset=offsets)
    labels, probabilities = run(model, X, more_inputs={"offset": offsets})
    assert_array_equal(labels, model.predict(X, offset=offsets))
    assert_close(probabilities, model.predict_proba(X, offset=offsets))


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic", "identity"])
@PRECISIONS
def test_activations_and_precisions(activation, fitted, served):
    X, y = LINEAR.data(classes=3)
    model = CLASSIFIERS[1].brief(hidden_layer_sizes=(6, 5), activation=activation, solver="lbfgs")
    assert_classifies_alike(model.fit(X.astype(fitted), y), X.astype(served))
    assert run(model, X.astype(served))[1].dtype == served


@pytest.mark.parametrize("fitted", ["f4", "f8"])
def test_float32_dates_keep_their_digits(fitted):
    X, y = REGRESSORS[0].data()
    X[:, 0] = 20240115 + 2 * np.round(3 * X[:, 0])
    X = X.astype("f4")
    model = sl.LinearLossRegressor().fit(X.astype(fitted), y)
    assert model.coef_.dtype == np.float64
    assert_close(*run(model, X), X.astype("f8") @ model.coef_ + model.intercept_)


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize(("loss", "hidden"), [("triplet", ()), ("proxy_circle", (6,))])
def test_the_embedder(normalize, loss, hidden):
    X, y = LINEAR.data(classes=3)
    model = ESTIMATORS[-1].brief(loss=loss, hidden_layer_sizes=hidden, normalize=normalize)
    X = X.astype("f4")
    assert_close(*run(model.fit(X, y), X), model.transform(X))


def test_embeddings_of_zero_and_of_huge_rows():
    X, y = LINEAR.data()
    model = ESTIMATORS[-1].brief().fit(X, y)
    model.intercepts_ = [0 * model.intercepts_[0]]
    (points,) = run(model, (X[:3] * [[0], [1], [1e25]]).astype("f4"))
    assert_allclose(np.linalg.norm(points, axis=1), [0, 1, 1], atol=1e-6)


@pytest.mark.parametrize("opset", [11, 13, 17, 18])
@pytest.mark.parametrize("kind", ["two", "many"])
def test_opsets(opset, kind):
    X, y = labelled(LINEAR, kind)
    model = LINEAR.make(loss="squared_hinge").fit(X, y)
    assert_classifies_alike(model, X.astype("f4"), target_opset=opset)


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["non", "été"]),
        np.array(["no", "yes"], object),
        np.array([False, True]),
        np.array([-1.0, 3.0]),
        np.array([3, 200], np.uint8),
        np.array([7, 2**60 + 1], object),
    ],
    ids=repr,
)
def test_kinds_of_labels_under_each_option(classes):
    X, y = LINEAR.data()
    X, model = X.astype("f4"), LINEAR.make().fit(X, classes[y])
    expected, probabilities = model.predict(X).tolist(), model.predict_proba(X)
    labels, maps = run(model, X, {})
    assert labels.tolist() == expected
    assert_close(np.array([[row[c] for c in classes.tolist()] for row in maps]), probabilities)
    assert_close(np.column_stack(run(model, X, {"zipmap": "columns"})[1:]), probabilities)
    labels, _, listed = run(model, X, {"zipmap": False, "output_class_labels": True})
    assert (labels.tolist(), listed.tolist()) == (expected, classes.tolist())
    assert classes[run(model, X, {"nocl": True})[0]].tolist() == expected
    assert model.classes_.dtype == classes.dtype


def test_named_labels_map_to_their_probabilities():
    X, y = labelled(LINEAR, "several")
    model = LINEAR.make().fit(X, pd.DataFrame(y, columns=["c", "a", "b"]))
    labels, maps = run(model, X.astype("f4"), {})
    assert_array_equal(labels, model.predict(X))
    assert_close(pd.DataFrame(maps)[["c", "a", "b"]].to_numpy(), model.predict_proba(X))


def test_the_columns_of_a_frame_are_matched_by_name():
    X, y = REGRESSORS[0].data()
    frame = pd.DataFrame(X).add_prefix("x").assign(count=np.arange(len(y)))
    model = sl.LinearLossRegressor().fit(frame, y)
    assert_close(*run(model, frame.iloc[:, ::-1]), model.predict(frame))


def search_of(estimator, **options):
    return sl.LossSearchCV(estimator, ["huber"], [0.1, 0.01], cv=2, **options)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_pipeline(StandardScaler(), ESTIMATORS[-1].brief(), model),
        search_of,
        lambda model: search_of(make_pipeline(StandardScaler(), model)),
        lambda model: make_pipeline(StandardScaler(), search_of(model)),
    ],
)
def test_pipelines_and_searches(wrap):
    X, y = LINEAR.data(classes=3)
    X = X.astype("f4")
    model = wrap(LINEAR.make(loss="huber")).fit(X, np.array(["a", "b", "c"])[y])
    assert_classifies_alike(model, X)
    assert run(model, X, {})[1][0].keys() == {"a", "b", "c"}
    last = model[-1] if isinstance(model, Pipeline) else model  # a Pipeline keeps this option
    scores = run(model, X, {id(last): {"zipmap": False, "raw_scores": True}})[1]
    assert_close(scores, model.decision_function(X))
    model = wrap(sl.LinearLossRegressor()).fit(X, y)
    assert_close(*run(model, X), model.predict(X))


def test_a_search_over_a_frame_with_text():
    X, y = LINEAR.data()
    frame = pd.DataFrame(X.astype("f4")).add_prefix("x")
    frame["town"] = pd.Series(np.where(X[:, 1] > 0, "Oslo", "Lima"), dtype=object)
    columns = make_column_transformer((OneHotEncoder(), ["town"]), (StandardScaler(), ["x0", "x2"]))
    frame = frame[["x0", "x2", "town"]]
    assert_classifies_alike(search_of(make_pipeline(columns, LINEAR.make())).fit(frame, y), frame)


@pytest.mark.parametrize(
    "wrap",
    [
        OneVsRestClassifier,
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: VotingClassifier([("a", model)], voting="soft", flatten_transform=False),
    ],
)
def test_other_meta_estimators(wrap):
    X, y = LINEAR.data(classes=3)
    X = X.astype("f4")
    assert_classifies_alike(wrap(LINEAR.make()).fit(X, y), X)


def unbalanced(kind):
    """Classes of unequal sizes that overlap, so that each gets a calibration of its own."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    scores = X * [6, 2, 4, 3] + [2, 1, -2, 0] + rng.gumbel(size=X.shape)
    labels = {"two": scores[:, 2] > 0, "many": scores.argmax(axis=1), "several": 1 * (scores > 1)}
    return X, labels[kind]


@pytest.mark.parametrize("kind", ["two", "many", "several"])
@pytest.mark.parametrize("wrap", [lambda model: model, search_of, OneVsRestClassifier])
def test_float64_rows_at_default_options(kind, wrap):
    X, y = unbalanced(kind)
    model = wrap(LINEAR.make(loss="hinge")).fit(X, y)
    labels, maps = run(model, X, {})
    assert_array_equal(labels, model.predict(X))
    assert_allclose(pd.DataFrame(maps), model.predict_proba(X), rtol=1e-4, atol=1e-6)


class CostlyMisses(sl.losses.PointwiseLoss):
    """A hinge under which a missed positive costs five times as much."""

    def value(self, y, score):
        return np.where(y > 0, 5 * np.maximum(1 - score, 0), np.maximum(1 + score, 0))


@pytest.mark.parametrize("kind", ["two", "many", "several"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_labels_and_probabilities_that_disagree(kind, dtype):
    X, y = unbalanced(kind)
    X = X.astype(dtype)
    model = LINEAR.make(loss=CostlyMisses()).fit(X, y)
    assert_classifies_alike(model, X)
    labels, probabilities = run(model, X)
    likeliest = probabilities > 0.5 if kind == "several" else probabilities.argmax(axis=1)
    assert kind == "many" or (likeliest != labels).any()


def test_dicts_of_float64_rows_hold_neither_0_nor_1():
    X, y = unbalanced("many")
    found = pd.DataFrame(run(LINEAR.make().fit(X, y), 1e3 * X, {})[1]).to_numpy()
    assert 0 < found.min() < found.max() < 1


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: make_pipeline(StandardScaler(), model),
        lambda model: sl.LossSearchCV(model, alphas=[0.01], cv=2),
        lambda model: GridSearchCV(model, {"alpha": [0.01]}, cv=2),
    ],
)
def test_one_against_the_rest_compares_scores(wrap):
    X, y = unbalanced("many")
    X, names = X.astype("f4"), np.array(["a", "b", "c", "d"])
    model = OneVsRestClassifier(wrap(LINEAR.make(loss="hinge"))).fit(X, names[y])
    assert (names[model.predict_proba(X).argmax(axis=1)] != model.predict(X)).any()
    assert_classifies_alike(model, X)
    labels, scores = run(model, X, {"zipmap": False, "raw_scores": True, "nocl": True})
    assert_array_equal(names[labels], model.predict(X))
    assert_close(scores, model.decision_function(X))


@pytest.mark.filterwarnings("ignore:Label .* is present in all")
@pytest.mark.parametrize("constant", [0, 2])
def test_one_against_the_rest_with_a_label_that_every_row_has(constant):
    X, y = unbalanced("several")
    y[:, constant] = 1
    model = OneVsRestClassifier(LINEAR.make(loss="hinge")).fit(X, y)
    assert_classifies_alike(model, X.astype("f4"))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: make_pipeline(StandardScaler(), model),
        OneVsRestClassifier,
    ],
)
def test_a_hard_vote_counts_labels(wrap):
    X, y = unbalanced("many")
    X = X.astype("f4")
    member = wrap(LINEAR.make(loss="hinge"))
    model = VotingClassifier([("a", member)], flatten_transform=False).fit(X, y)
    if not isinstance(fitted := model.estimators_[0], OneVsRestClassifier):
        last = fitted[-1] if isinstance(fitted, Pipeline) else fitted
        last.score_multiplier_, last.score_offset_ = np.ones(4), np.linspace(3, -3, 4)
    assert_array_equal(run(model, X)[0], model.predict(X))


@pytest.mark.parametrize("options", [{}, {"zipmap": False}])
def test_columns_may_be_named_as_outputs_are(options):
    X, y = unbalanced("many")
    names = ["label", "member", "offset", "variable"]
    frame = pd.DataFrame(X.astype("f4"), columns=names)
    model = LINEAR.make().fit(frame, y)
    labels, probabilities = run(model, frame, options)
    assert_array_equal(labels, model.predict(frame))
    assert_close(pd.DataFrame(probabilities).to_numpy(), model.predict_proba(frame))


def test_one_against_the_rest_of_another_library_is_left_to_skl2onnx():
    X, y = unbalanced("many")
    X = X.astype("f4")
    model = OneVsRestClassifier(LogisticRegression()).fit(X, y)
    assert_classifies_alike(model, X)
    assert "LinearClassifier" in {node.op_type for node in to_onnx(model, X[:1]).graph.node}


@pytest.mark.parametrize(
    "model",
    [
        LINEAR.make(),
        sl.LinearLossRegressor(),
        ESTIMATORS[-1].brief(),
        search_of(LINEAR.make()),
        OneVsRestClassifier(LINEAR.make()),
        make_pipeline(StandardScaler(), StandardScaler(), LINEAR.make()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_inputs_with_other_names_are_refused(model):
    X, y = unbalanced("many")
    frame = pd.DataFrame(X.astype("f4"), columns=["age", "size in m", "c", "d"])
    model.fit(frame, y)
    with pytest.raises(ValueError, match=r"fitted on the columns .*'age'.* inputs named .*'Age'"):
        to_onnx(model, frame.rename(columns={"age": "Age"})[:1])
    assert len(to_onnx(model, frame[:1]).graph.input) == 4
    assert len(to_onnx(model, frame.to_numpy()[:1]).graph.input) == 1


def test_a_transformer_is_not_given_columns_in_another_order():
    X, y = unbalanced("two")
    frame = pd.DataFrame(X.astype("f4")).add_prefix("x")
    model = make_pipeline(StandardScaler(), LINEAR.make()).fit(frame, y)
    with pytest.raises(ValueError, match=r"StandardScaler was fitted on .* in that order"):
        to_onnx(model, frame.iloc[:1, ::-1])


@pytest.mark.parametrize("naming", [None, "prefix_"])
@pytest.mark.parametrize(
    ("columns", "name"),
    [
        (["a", "variable"], "offset"),
        (["a", "offset"], "offset_"),
        (["offset_", "offset"], "offset__"),
    ],
)
def test_the_offset_is_the_last_input_and_columns_keep_their_names(columns, name, naming):
    X, y = unbalanced("many")
    frame, offset = pd.DataFrame(X[:, :2], columns=columns), X[:, 2:3]
    model = sl.LinearLossRegressor("poisson").fit(frame, y, offset=offset)
    inputs = to_onnx(model, frame[:1], naming=naming).graph.input
    assert [each.name for each in inputs] == [*columns, name]
    (found,) = run(model, frame, more_inputs={name: offset}, naming=naming)
    assert_close(found, model.predict(frame, offset=offset))


def test_the_private_parsers_of_skl2onnx_are_as_we_assume():
    """If this fails, see `sklearn_losses/onnx/_parsers.py`."""
    from skl2onnx import _parse

    for parser in _parse._parse_sklearn, _parse._parse_sklearn_classifier:
        names = list(inspect.signature(parser).parameters)
        assert names[:4] == ["scope", "model", "inputs", "custom_parsers"]
    assert _parse.sklearn_parsers_map[LogisticRegression] is _parse._parse_sklearn_classifier
    assert _parse.build_sklearn_parsers_map()[OneVsRestClassifier] is (
        _parse._parse_sklearn_classifier
    )


def test_what_cannot_be_exported_is_named():
    X, y = LINEAR.data()
    model = LINEAR.make().fit(X, y)
    dated = LINEAR.make().fit(X, np.array(["2020-01-01", "2021-01-01"], "M8[ns]")[y])
    clashing = pd.DataFrame(X, columns=[*"abcd", "output_probability"])
    transformed = TransformedTargetRegressor(sl.LinearLossRegressor(), transformer=StandardScaler())
    voting = VotingClassifier([("a", search_of(model))], voting="soft", flatten_transform=False)
    gaps = np.where(X > 1, np.nan, X)
    flagging = make_pipeline(SimpleImputer(add_indicator=True), LINEAR.make()).fit(gaps, y)
    for refused, rows, message in [
        (flagging, gaps, "add_indicator"),
        (model, X[:, :3], "fitted on 5 columns, but its inputs have 3"),
        (model, X.astype(str), "the input 'X' is text"),
        (model, clashing, "'output_probability' has the name of the graph's output"),
        (dated, X, "classes of this LinearLossClassifier.*nocl"),
        (search_of(model, refit=False).fit(X, y), X, "refit=False"),
        (search_of(transformed).fit(X, y), X, "TransformedTargetRegressor"),
        (voting.fit(X, y), X, "LossSearchCV can be exported alone or in a Pipeline"),
    ]:
        with pytest.raises((ValueError, RuntimeError), match=message):
            to_onnx(refused, rows[:1])
    with pytest.raises(ValueError, match="target_opset must be at least 11; got 9"):
        to_onnx(model, X[:1], target_opset=9)
    for unfitted in search_of(model), *(setup.make() for setup in ESTIMATORS):
        with pytest.raises(NotFittedError, match=type(unfitted).__name__):
            to_onnx(unfitted, X[:1])
    positions = run(dated, X, {"nocl": True, "zipmap": False})[0]
    assert_array_equal(dated.classes_[positions], dated.predict(X))


@each(CLASSIFIERS)
@pytest.mark.parametrize(("loss", "n_classes"), [("logistic", 4), ("hinge", 4), ("hinge", 2)])
def test_ordered_classes(setup, loss, n_classes):
    X, ranks, _ = ratings()
    y, offset = in_words(ranks * n_classes // 4), np.linspace(-1, 1, len(X))[:, None]
    model = setup.brief(loss=sl.losses.Ordinal(loss), max_iter=20).fit(X, y)
    assert_classifies_alike(model, np.vstack([X, 1e3 * X]).astype("f4"))
    decisions = run(model, X, options={"zipmap": False, "raw_scores": True})[1]
    assert_close(decisions if n_classes > 2 else decisions[:, 1:], model.decision_function(X))
    _, chances = run(model.fit(X, y, offset=offset), X, more_inputs={"offset": offset})
    assert_allclose(chances, model.predict_proba(X, offset=offset), rtol=1e-6, atol=1e-12)


@PRECISIONS
@pytest.mark.parametrize("sizes", ["auto", ()])
@pytest.mark.parametrize("opset", [13, None])
def test_networks_with_curves(fitted, served, sizes, opset):
    X, y = REGRESSORS[0].data()
    X[:, 1], X[:, 2], X[:, 3] = X[:, 1].round(), X[:, 2] > 0, np.exp(X[:, 3])
    options = {"feature_curves": True, "hidden_layer_sizes": sizes, "max_iter": 10, "tol": 0}
    new = np.r_[X, 2 * X].astype(served)  # on the knots, between them and beyond
    model = sl.MLPLossRegressor(random_state=0, **options).fit(X.astype(fitted), y)
    assert_close(run(model, new, target_opset=opset)[0], model.predict(new))
    model = sl.MLPLossClassifier(random_state=0, **options).fit((X > 0).astype(fitted), y > 0)
    assert_classifies_alike(model, new, target_opset=opset)  # no column has a curve
