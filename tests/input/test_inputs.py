"""Data in the forms that users hold them in, and errors that name the cause."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, MetricEmbedder, losses
from tests.setups import ESTIMATORS, SETUPS, assert_same, each, feed

SUPERVISED = [setup for setup in ESTIMATORS if not setup.embedder]
CLASSIFIERS = [setup for setup in SUPERVISED if not setup.regressor]
NAMES = ["age", "rooms", "flag"]


def table(setup):
    """Small whole numbers, which every type holds exactly. The last column is 0 or 1."""
    X, y = setup.data(40, 3)
    return np.column_stack([np.rint(10 * X[:, :2] + 50), X[:, 2] > 0]), y


def frame(X):
    return pd.DataFrame(X, columns=NAMES)


def polars(X):
    return pl.DataFrame(X, NAMES, orient="row")


def arrow(X):
    return pa.table(dict(zip(NAMES, X.T)))


def typed(*types):
    return lambda X: frame(X.astype(int)).astype(dict(zip(NAMES, types)))


def read_only(X):
    X.flags.writeable = False
    return X


ARRAYS = {
    "list": np.ndarray.tolist,
    "int64": lambda X: X.astype(np.int64),
    "uint8": lambda X: X.astype(np.uint8),
    "float16": lambda X: X.astype(np.float16),
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
    "masked": np.ma.array,
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 2, 1)[::2, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "read-only": lambda X: read_only(X.copy()),
    "pandas": frame,
}
FRAMES = {
    "mixed": typed(np.int64, np.float32, bool),
    "nullable": typed("Int64", "Float64", "boolean"),
    "categorical": typed("category", object, "category"),
    "arrow-backed": typed("int32[pyarrow]", "double[pyarrow]", "bool[pyarrow]"),
    "sparse": lambda X: frame(X).astype(pd.SparseDtype(float, 0)),
    "sparse, filled with 1": lambda X: frame(X).astype(pd.SparseDtype(float, 1)),
    "sparse, filled with NaN": lambda X: frame(X).astype(pd.SparseDtype(float)),
    "decimal": lambda X: frame(X).map(Decimal),
    "own index": lambda X: frame(X).set_axis(np.arange(40)[::-1] // 2),
    "polars": polars,
    "polars, mixed": lambda X: polars(X).cast(
        {"age": pl.UInt8, "rooms": pl.Decimal(9, 2), "flag": pl.Boolean}
    ),
    "arrow": arrow,
}


@each(SETUPS)
def test_arrays_of_any_type_and_layout_give_the_same_model(setup):
    X, y = table(setup)
    expected = setup.brief().fit(X, y).raw_predict(X)
    for name, form in ARRAYS.items():
        model = setup.brief().fit(form(X), read_only(y))
        assert_allclose(model.raw_predict(form(X)), expected, atol=1e-6, err_msg=name)


@each(ESTIMATORS)
@pytest.mark.parametrize("form", FRAMES)
def test_frames_give_the_same_model_and_their_names(setup, form):
    X, y = table(setup)
    model = setup.brief().fit(held := FRAMES[form](X), y)
    assert model.feature_names_in_.tolist() == NAMES
    assert_allclose(model.raw_predict(held), setup.brief().fit(X, y).raw_predict(X), atol=1e-6)


@each(SETUPS)
def test_float32_stays_float32(setup):
    X, y = table(setup)
    single = X.astype(np.float32)
    for held in single, frame(single), polars(single), frame(single).astype("Float32"):
        assert setup.brief().fit(held, y).raw_predict(held).dtype == np.float32


@each([setup for setup in ESTIMATORS if setup.regressor])
def test_a_target_that_float32_cannot_resolve_is_reported(setup):
    X, y = setup.data()
    with pytest.warns(UserWarning, match=r"float32.*around 1.7e\+09.*float64"):
        setup.brief().fit(X.astype(np.float32), y + 1.7e9)
    assert setup.make().fit(X, y + 1.7e9).score(X, y + 1.7e9) > 0.9


def test_a_mapped_file_of_integers_is_read_in_place(tmp_path):
    X, y = table(ESTIMATORS[0])
    np.save(tmp_path / "X.npy", X.astype(np.uint8))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for setup in SETUPS:
        if not (setup.regressor or setup.embedder):
            assert_same(setup.brief().fit(mapped, y), setup.brief().fit(X, y), mapped, 1e-6)


LABELS = {
    "bool": (np.array([False, True]), "b"),
    "int8": (np.array([-128, 127], np.int8), "i"),
    "uint64": (np.array([2**64 - 1, 2**64 - 2], np.uint64), "u"),
    "float": (np.array([-1.0, 1e9]), "f"),
    "text": (np.array(["10", "9"]), "U"),
    "bytes": (np.array([b"x", b"y"]), "S"),
    "dates": (np.array(["2020-01-01", "2019-01-01"], "datetime64[D]"), "M"),
    "Int64": (pd.Series([7, -3], dtype="Int64"), "i"),
    "boolean": (pd.Series([True, False], dtype="boolean"), "b"),
    "string": (pd.Series(["né", ""], dtype="string"), "O"),
    "arrow": (pd.Series([5, 2**60 + 1], dtype="int64[pyarrow]"), "i"),
    "category": (pd.Series(pd.Categorical(["z", "a"], ["z", "unused", "a"])), "O"),
    "integer category": (pd.Series([30, 10], dtype="category"), "i"),
    "polars": (pl.Series(["no", "yes"], dtype=pl.Categorical), "UO"),
    "polars bool": (pl.Series([True, False]), "b"),
}


@each(CLASSIFIERS)
@pytest.mark.parametrize("name", LABELS)
def test_labels_come_back_with_their_values_and_kind(setup, name):
    (pair, kind), codes = LABELS[name], np.arange(20) % 2
    X, y = codes[:, None], pair[codes]
    predictions = setup.make().fit(X, y).predict(X)
    assert predictions.dtype.kind in kind
    assert list(predictions) == list(y)
    assert_array_equal(feed(setup.make(), X, y, pair).classes_, np.unique(predictions))


@each(SUPERVISED)
def test_targets_and_weights_in_any_container(setup):
    X, y = table(setup)
    y, weights = np.rint(y).astype(int), np.arange(40) % 3
    expected = setup.brief().fit(X, y, weights)
    for form in list, tuple, pl.Series, pa.array, lambda values: pd.Series(values, dtype="Int64"):
        assert_same(setup.brief().fit(X, form(y), form(weights)), expected, X)
    assert_same(setup.brief().fit(X, pd.DataFrame({"y": y}), weights), expected, X)


UNUSABLE = {
    "text": (pd.Series(["a", "b"] * 20), "text.*OneHotEncoder"),
    "category": (pd.Series(["a", "b"] * 20, dtype="category"), "text.*OneHotEncoder"),
    "arrow text": (pd.Series([None, "b"] * 20, dtype="string[pyarrow]"), "text.*OneHotEncoder"),
    "stray word": (pd.Series(["1.5"] * 39 + ["?"]), r"text, such as '\?'.*to_numeric"),
    "dates": (pd.Series(pd.date_range("2020", periods=40)), "dates"),
    "zoned dates": (pd.Series(pd.date_range("2020", periods=40, tz="UTC")), "dates"),
    "times": (pd.Series([datetime.time(9)] * 40), "dates"),
    "NaN": (pd.Series([1.0] * 39 + [np.nan]), "row 39.*SimpleImputer"),
    "NA": (pd.Series([1] * 39 + [None], dtype="Int64"), "row 39.*SimpleImputer"),
    "boolean NA": (pd.Series([True] * 39 + [None], dtype="boolean"), "row 39.*SimpleImputer"),
    "arrow null": (pd.Series([1] * 39 + [None], dtype="int64[pyarrow]"), "row 39.*SimpleImputer"),
    "infinity": (pd.Series([1.0] * 39 + [-np.inf]), "row 39.*Replace"),
}


@each(ESTIMATORS)
@pytest.mark.parametrize("name", UNUSABLE)
def test_an_unusable_column_is_named_with_a_remedy(setup, name):
    (X, y), (column, remedy) = table(setup), UNUSABLE[name]
    bad, model = frame(X).assign(rooms=column), setup.brief().fit(frame(X), y)
    for held in bad, pl.from_pandas(bad):
        for call in model.raw_predict, lambda held: setup.brief().fit(held, y):
            with pytest.raises(ValueError, match=f"'rooms'.*{remedy}"):
                call(held)


def test_columns_of_other_objects_are_named():
    X, y = table(ESTIMATORS[0])
    for held in (
        frame(X).assign(rooms=pd.cut(X[:, 1], 3)),
        frame(X).assign(rooms=[[1, 2]] * 40),
        polars(X).with_columns(rooms=pl.struct("age", "flag")),
    ):
        with pytest.raises(TypeError, match=r"'rooms'.*one number in each row"):
            LinearLossClassifier().fit(held, y)
    with pytest.raises(ValueError, match="Column 1 of X holds text, such as 'a'"):
        LinearLossClassifier().fit([[1.0, "a"], [2.0, "b"]], [0, 1])


def test_a_file_with_decimal_commas_is_refused():
    held = pd.read_csv(io.StringIO("age;rooms\n30;1,5\n40;2,5\n"), sep=";")
    with pytest.raises(ValueError, match="'rooms' of X holds text, such as '1,5'"):
        LinearLossClassifier().fit(held, [0, 1])


@each(SETUPS)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_nan_and_infinity_are_found_wherever_they_hide(setup, form, value, word):
    X, y = setup.data(40)
    X[:, 3] = 0  # so the model gives this column no weight
    model, bad = setup.brief().fit(X, y), X.copy()
    bad[7, 3] = value
    calls = [
        lambda: setup.brief().fit(form(bad), y),
        lambda: setup.brief().fit(X, y, X_val=form(bad), y_val=y),
        lambda: model.raw_predict(form(bad)),
        lambda: model.raw_predict(form(bad[7:8])),
    ]
    if not setup.embedder:
        calls.append(lambda: setup.brief().fit(form(bad), y, np.arange(40) != 7))
    if hasattr(model, "partial_fit"):
        calls.append(lambda: feed(model, form(bad), y))
    for call in calls:
        with pytest.raises(ValueError, match=f"{word}.* column 3, row [07]"):
            call()


@each(ESTIMATORS)
@pytest.mark.parametrize("form", [frame, pd.DataFrame, polars, arrow])
def test_reordered_columns_are_refused(setup, form):
    X, y = table(setup)
    model, held = setup.brief(warm_start=True).fit(form(X), y), form(X)
    swapped = held.iloc[:, ::-1] if isinstance(held, pd.DataFrame) else held.select(NAMES[::-1])
    calls = [
        lambda: model.raw_predict(swapped),
        lambda: model.fit(swapped, y),
        lambda: setup.brief().fit(held, y, X_val=swapped, y_val=y),
    ]
    if not setup.embedder:
        calls += [lambda: feed(model, swapped, y), lambda: model.loss_samples(swapped, y)]
    for call in calls:
        with pytest.raises(ValueError, match="same order"):
            call()


@each(ESTIMATORS)
def test_wrong_shapes_and_missing_targets_are_refused(setup):
    X, y = table(setup)
    for bad_X, bad_y, message in [
        (X[:, 0], y, "Expected 2D array"),
        (frame(X)["age"], y, "2-dimensional"),
        (X[..., None], y, "dim 3"),
        (X[:0], y[:0], "0 sample"),
        (X[:, :0], y, "0 feature"),
        (frame(X)[[]], y, "0 feature"),
        (X + 1j, y, "Complex"),
        (np.ma.masked_equal(X, 1), y, "NaN.*column 2"),
        (X, y[1:], "X has 40 rows, y has 39"),
        (X, None, "requires y"),
        (X, y[:, None, None], r"shape \(40, 1, 1\)"),
        (X, np.append(y[1:], np.nan), "y contains NaN"),
        (X, np.append(y[1:], np.inf), "y contains infinity"),
        (X, [*y[1:], None], "missing"),
        (X, pd.Series([True, False] * 19 + [True, None], dtype="boolean"), "missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            setup.brief().fit(bad_X, bad_y)
    with pytest.raises(ValueError, match=r"2 features.*expecting 3"):
        setup.brief().fit(X, y).raw_predict(X[:, :2])


@each([setup for setup in ESTIMATORS if not setup.regressor])
def test_unusable_labels_are_refused(setup):
    for y, message in [
        ([1, 1, 1, 1], "one class|1 class"),
        ([0.5, 0.5, 1, 1], "continuous.*regressor"),
        (np.array([0.5, 0.5, 1, 1], object), "continuous"),
        (["a", "a", 1, 1], "mixes labels of type int and str"),
        (["a", "a", "b", np.nan], "missing"),
        (pd.Series(["a", "a", "b", None], dtype="category"), "missing"),
        (np.array(["2020", "2020", "2021", "NaT"], "datetime64[Y]"), "missing"),
        (pd.Series([["a"], ["a", "b"], [], ["b"]]), "MultiLabelBinarizer"),
    ]:
        with pytest.raises(ValueError, match=message):
            setup.brief().fit(np.eye(4), y)


@each(SUPERVISED)
def test_unusable_weights_are_refused(setup):
    for weights, message in [
        ([1, 1, 1, -2], "negative value, -2"),
        ([1, 1, 1, np.nan], "sample_weight contains NaN"),
        (pd.Series([1, 1, 1, None], dtype="Int64"), "sample_weight"),
        (np.ma.masked_equal([1, 1, 1, 2], 2), "sample_weight has masked"),
        ([1, 1, 1], r"shape \(3,\); expected \(4,\)"),
        (["a"] * 4, "must hold numbers"),
        ([0, 0, 0, 0], "weights are zero"),
    ]:
        with pytest.raises(ValueError, match=message):
            setup.brief().fit(np.eye(4), [0, 0, 1, 1], weights)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LinearLossClassifier("hige"), "'hige' is unknown.*'hinge'"),
        (LinearLossClassifier(None), "None is unknown.*'hinge'"),
        (LinearLossClassifier("triplet"), "does not suit a classifier.*'hinge'"),
        (LinearLossClassifier("zero_one"), "cannot be fitted"),
        (LinearLossClassifier(losses.Hinge), r"write Hinge\(\)"),
        (LinearLossClassifier(losses.Focal(-1)), "gamma of Focal.*got -1"),
        (LinearLossClassifier(class_weight={2: 1}), r"names \[2\].*\[0, 1\]"),
        (LinearLossClassifier(class_weight={0: -1}), "class_weight.*>= 0"),
        (LinearLossClassifier(class_weight={0: "much"}), "class_weight.*>= 0"),
        (LinearLossClassifier(solver="adam"), "'lbfgs'.*got 'adam'"),
        (LinearLossRegressor("hinge"), "does not suit a regressor.*'huber'"),
        (LinearLossRegressor(losses.Quantile(1.5)), "quantile of Quantile.*got 1.5"),
        (MetricEmbedder("hinge"), "does not suit an embedding.*'triplet'"),
    ],
)
def test_a_wrong_choice_is_named_with_the_right_ones(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(4), [0, 0, 1, 1])


@each(ESTIMATORS)
def test_every_parameter_is_checked(setup):
    for name in setup.make().get_params().keys() - {"loss"}:
        wrong = ["nonsense", np.nan, *([] if name.endswith("_bounds") else [-1])]
        if name == "offset_column":  # any text may name a column, and -1 is the last
            wrong = [b"nonsense", np.nan, 1.5]
        for value in wrong:
            with pytest.raises(ValueError, match=f"'{name}' parameter.*must be.*got {value!r}"):
                setup.make(**{name: value}).fit(np.eye(4), [0, 0, 1, 1])
