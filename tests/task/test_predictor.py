"""The fitted predictor, against the formulas written out."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit, softmax

from sklearn_losses._task.predictor import Calibration, Link, Predictor


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("hidden", [False, True])
def test_float64_weights_keep_their_digits_on_float32_rows(form, hidden):
    """Columns of 1e6 +- 8 cancel against the intercept. In float32, scores would be off by 0.1."""
    rng = np.random.default_rng(0)
    X = (1e6 + rng.integers(-8, 9, (40_000, 100))).astype(np.float32)
    weights, last = rng.normal(0, 0.02, (3, 100)), rng.normal(size=(2, 3))
    layers, expected = [(weights, -1e6 * weights.sum(axis=1))], (X - 1e6) @ weights.T
    if hidden:
        layers, expected = [*layers, (last, np.ones(2))], np.tanh(expected) @ last.T + 1
    rows = form(X)
    tracemalloc.start()
    scores = Predictor(layers, "tanh").scores(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, expected, atol=1e-6)
    assert peak < X.nbytes / 2


@pytest.mark.parametrize(
    ("link", "width", "formula"),
    [
        (Link.IDENTITY, 3, lambda s: s),
        (Link.UNIT_LENGTH, 3, lambda s: s / np.linalg.norm(s, axis=1, keepdims=True)),
        (Link.SOFTMAX, 3, lambda s: softmax(2.5 * s, axis=1)),
        (Link.SOFTMAX, 1, lambda s: expit(2.5 * s * [-1, 1])),
        (Link.SIGMOID, 3, lambda s: expit(2.5 * s)),
    ],
)
def test_links(link, width, formula):
    scores = np.random.default_rng(0).normal(0, 3, (50, width))
    predictor = Predictor([], link=link, calibration=Calibration(2.5))
    np.testing.assert_allclose(predictor.response(scores), formula(scores), rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("link", "width"), [(Link.SOFTMAX, 4), (Link.SOFTMAX, 1), (Link.SIGMOID, 4)]
)
def test_offsets_apply_except_where_they_would_change_the_prediction(link, width, dtype):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20_000, width)).round(1).astype(dtype)  # with exact ties
    scores[::2] += 3 * np.finfo(dtype).eps * rng.integers(-1, 2, (10_000, width))  # and near ones
    multiplier, offset = rng.uniform(0.5, 3, width), rng.normal(size=width)
    found = Predictor([], link=link, calibration=Calibration(multiplier, offset)).response(scores)
    logs = multiplier * scores + offset
    if link is Link.SIGMOID:
        np.testing.assert_array_equal(found > 0.5, scores > 0)
        expected, free = expit(logs), logs * scores > 0.01 * scores**2 + 1e-4
    else:
        scores, logs = (np.hstack([0 * a, a]) if width == 1 else a for a in (scores, logs))
        np.testing.assert_array_equal(found.argmax(axis=1), scores.argmax(axis=1))
        gaps = [np.diff(np.sort(a)[:, -2:])[:, 0] for a in (scores, logs)]
        expected = softmax(logs, axis=1)
        free = (logs.argmax(axis=1) == scores.argmax(axis=1)) & (np.minimum(*gaps) > 0.01)
    assert 0.3 < free.mean() < 1
    np.testing.assert_allclose(found[free], expected[free], rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("link", "width", "formula"),
    [
        (Link.SOFTMAX, 4, lambda z: softmax(z, axis=1)),
        (Link.SOFTMAX, 1, lambda z: expit(z * [-1, 1])),
        (Link.SIGMOID, 4, expit),
    ],
)
def test_offsets_apply_everywhere_if_agreement_is_not_asked_for(link, width, formula, dtype):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(500, width)).astype(dtype)
    multiplier, offset, before = rng.uniform(0.5, 3, width), rng.normal(size=width), scores.copy()
    predictor = Predictor([], link=link, calibration=Calibration(multiplier, offset), agrees=False)
    found = predictor.response(scores)
    np.testing.assert_allclose(found, formula(multiplier * before + offset), rtol=1e-4, atol=1e-6)
    np.testing.assert_array_equal(scores, before)
    assert found.dtype == dtype


def test_each_label_agrees_or_not():
    calibration = Calibration(np.array([2.0, 2.0]), np.array([3.0, 3.0]))
    predictor = Predictor([], "identity", Link.SIGMOID, calibration, agrees=np.array([True, False]))
    found = predictor.response(np.array([[-1.0, -1.0], [1.0, 1.0]]))
    np.testing.assert_allclose(found, [[0.5, expit(1)], [expit(5), expit(5)]], atol=1e-3)
    assert found[0, 0] < 0.5
