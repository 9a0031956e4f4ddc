"""Calibrated probabilities, against the model that made the data and against scikit-learn's."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_digits, make_classification
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_predict, train_test_split
from sklearn.preprocessing import scale

import sklearn_losses as sl
from tests.ordered import ratings
from tests.reference import logistic_regression

pytestmark = pytest.mark.filterwarnings("ignore:The optimum of loss")


def logistic_rows(n, intercept, d=10, signal=1.5):
    """X, labels and their true probabilities."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    risk = expit(signal * X.sum(axis=1) / np.sqrt(d) + intercept)
    return X, rng.random(n) < risk, risk


def short_texts(n, shares, counts=False):
    """Twenty words a row from Zipf's law, a fifth of them from a vocabulary of the row's class."""
    rng, d = np.random.default_rng(0), 6000
    y, rows = rng.choice(len(shares), n, p=shares), np.repeat(np.arange(n), 20)
    common = (d ** rng.random(len(rows))).astype(int) - 1
    topical = (30 * (d / 30) ** rng.random(len(rows))).astype(int) + 701 * (y[rows] + 1)
    columns = np.where(rng.random(len(rows)) < 0.2, topical % d, common)
    X = sp.csr_array((np.ones(len(rows)), (rows, columns)), (n, d))
    return (X if counts else TfidfTransformer().fit_transform(X)), y


def held_out_loss(model, X, y, n, **options):
    return log_loss(y[n:], model.fit(X[:n], y[:n], **options).predict_proba(X[n:]))


@pytest.mark.parametrize("intercept", [-2.9, -4.9], ids=["10%", "2%"])
@pytest.mark.parametrize("loss", ["huber", "squared_hinge"])
def test_a_rare_class_gets_logistic_regressions_probabilities(loss, intercept):
    X, y, risk = logistic_rows(40_000, intercept)
    ours = held_out_loss(model := sl.LinearLossClassifier(loss), X, y, 20_000)
    assert ours <= 1.03 * held_out_loss(LogisticRegression(), X, y, 20_000)
    top = np.argsort(risk)[-400:]
    # Agreeing with `predict` costs under 1% here, so a row that it rejects gets at most one half.
    allowed = np.where(model.predict(X[top]), risk[top], np.minimum(risk[top], 0.5))
    assert model.predict_proba(X[top])[:, 1].mean() == pytest.approx(allowed.mean(), rel=0.2)


@pytest.mark.parametrize("loss", ["huber", "squared_hinge"])
def test_probabilities_sum_to_the_few_positives(loss):
    X, y, _ = logistic_rows(500_000, -10, d=3)
    assert 40 < y.sum() < 100
    expected = sl.LinearLossClassifier(loss).fit(X, y).predict_proba(X)[:, 1].sum()
    assert expected == pytest.approx(y.sum(), rel=0.1)


@pytest.mark.parametrize("kind", ["stream", "network", "several labels"])
def test_the_base_rate_is_followed_in_every_kind_of_fit(kind):
    X, y, _ = logistic_rows(16_000, -4.5)
    model = sl.LinearLossClassifier("huber", random_state=0)
    if kind == "stream":
        for rows in np.split(np.arange(8000), 250):
            model.partial_fit(X[rows], y[rows], classes=[False, True])
    elif kind == "network":
        model = sl.MLPLossClassifier("huber", hidden_layer_sizes=(2,), random_state=0)
        model.fit(X[:8000], y[:8000])
    else:
        model.fit(X[:8000], np.column_stack([X[:, 0] > 0, y])[:8000])
    X, y = X[8000:], y[8000:]
    scores = scale(model.raw_predict(X)[:, -1:])
    best = logistic_regression(C=1e4).fit(scores, y).predict_proba(scores)
    assert log_loss(y, model.predict_proba(X)[:, 1]) <= 1.05 * log_loss(y, best)


def hard_problems():
    classes = {"n_informative": 8, "n_classes": 5, "weights": [0.7, 0.2, 0.06, 0.03]}
    X, y = load_breast_cancer(return_X_y=True)
    return {
        "text": (*short_texts(5000, [0.5, 0.5]), 2000),
        "rare text": (*short_texts(5000, [0.97, 0.03]), 2000),
        "word counts": (*short_texts(4000, [0.25] * 4, counts=True), 1000),
        "wide table": (*logistic_rows(3000, 0, d=300, signal=8)[:2], 700),
        "correlated table": (scale(X), y, 300),
        "unequal classes": (*make_classification(4000, 12, random_state=1, **classes), 1500),
    }


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "huber"])
@pytest.mark.parametrize(("X", "y", "n"), (PROBLEMS := hard_problems()).values(), ids=PROBLEMS)
def test_probabilities_are_as_good_as_cross_validated_ones(X, y, n, loss):
    model = sl.LinearLossClassifier(loss, random_state=0)
    peer = held_out_loss(CalibratedClassifierCV(model), X, y, n)
    assert held_out_loss(model, X, y, n) <= 1.05 * peer


@pytest.mark.parametrize(("seed", "intercept"), [(1, -6), (2, -6.5)], ids=["weak", "constant"])
def test_a_hinge_on_a_rare_class_and_rare_categories(seed, intercept):
    """Most rows lie near the kink. In the second case the optimum is the constant model."""
    rng = np.random.default_rng(seed)
    amounts = rng.exponential(size=(24_000, 2)) ** 3
    categories = [np.eye(20)[(20 ** rng.random(24_000) ** 3).astype(int)] for _ in range(4)]
    X = scale(np.hstack([amounts, *categories]))
    effects = np.append([1 / seed, 0], rng.normal(0, 0.075 + 0.05 * seed, size=80))
    y = X @ effects + intercept + rng.logistic(size=len(X)) > 0
    ours = held_out_loss(model := sl.LinearLossClassifier("hinge"), X, y, 12_000)
    scores = scale(model.raw_predict(X[12_000:]))
    best = logistic_regression(C=1e4).fit(scores, y[12_000:]).predict_proba(scores)
    assert ours <= 1.1 * log_loss(y[12_000:], best)


def test_the_multiclass_hinge_is_as_sure_as_it_is_right_on_short_texts():
    X, y = short_texts(6000, [0.125] * 8)
    model = sl.LinearLossClassifier("multiclass_hinge", random_state=0).fit(X[:2000], y[:2000])
    confidence = model.predict_proba(X[2000:]).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(X[2000:], y[2000:]), abs=0.05)


def test_class_weights_do_not_hide_a_rare_row_behind_copies_of_itself():
    X, y = short_texts(6000, [0.95, 0.05])
    model = sl.LinearLossClassifier("squared_hinge", class_weight="balanced", random_state=0)
    model.fit(X[:2000], y[:2000])
    scores, y = model.raw_predict(X[2000:]), y[2000:]
    best = logistic_regression(C=1e4, class_weight="balanced").fit(scores, y).predict_proba(scores)
    found, weights = (
        expit(model.score_multiplier_ * scores + model.score_offset_),
        1 / np.bincount(y)[y],
    )
    assert log_loss(y, found, sample_weight=weights) < 1.15 * log_loss(
        y, best, sample_weight=weights
    )


def test_probabilities_rank_rows_as_the_scores_do_even_where_predict_holds_them_back():
    X, y, _ = logistic_rows(3000, -2.9)
    model = sl.LinearLossClassifier("huber").fit(X, y)
    risk = model.predict_proba(X)[np.argsort(model.decision_function(X)), 1]
    assert ((risk > 0.499) & (risk < 0.5)).sum() > 10
    assert (np.diff(risk) > 0).all()


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    loss=st.sampled_from(["hinge", "huber", "exponential", "multiclass_hinge", "ramp", "sigmoid"]),
    shape=st.tuples(st.integers(4, 40), st.integers(1, 30), st.integers(2, 4)),
    options=st.sampled_from([{}, {"l1_ratio": 1}, {"alpha": 1e3}, {"fit_intercept": False}]),
    streamed=st.booleans(),
    seed=st.integers(0, 10**6),
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_any_small_fit_gives_distributions(loss, shape, options, streamed, seed):
    (n, d, k), rng = shape, np.random.default_rng(seed)
    X, y = rng.normal(size=(n, d)).round(seed % 2), rng.permutation(np.arange(n) % k)
    model = sl.LinearLossClassifier(loss, max_iter=50, random_state=0, **options)
    if streamed:
        for row in range(n):
            model.partial_fit(X[[row]], y[[row]], classes=range(k))
    else:
        model.fit(X, y, rng.exponential(size=n))
    probabilities = model.predict_proba(X := np.vstack([X, 1e3 * X]))
    assert ((probabilities > 0) & (probabilities < 1)).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    # Their likeliest class is always the one of `predict`, or else always the calibration's.
    log_odds = model.score_multiplier_ * model.raw_predict(X) + model.score_offset_
    calibrated = log_odds[:, 0] > 0 if log_odds.shape[1] == 1 else log_odds.argmax(axis=1)
    likeliest = probabilities.argmax(axis=1)
    assert (likeliest == model.predict(X)).all() or (likeliest == calibrated).all()


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "multiclass_hinge"])
def test_a_weight_of_k_gives_the_probabilities_of_k_copies(loss):
    X, y, _ = logistic_rows(60, 0, d=20)
    weights = (rng := np.random.default_rng(0)).integers(0, 4, 60)
    copies = rng.permutation(np.repeat(np.arange(60), weights))
    model = sl.LinearLossClassifier(loss, tol=1e-10)
    expected = model.fit(X[copies], y[copies]).predict_proba(X)
    np.testing.assert_allclose(model.fit(X, y, weights).predict_proba(X), expected, atol=1e-3)


@pytest.mark.parametrize(("n", "intercept"), [(6000, -5), (6000, 0), (150, 0)])
def test_partitions_give_the_probabilities_of_one_array(n, intercept):
    da = pytest.importorskip("dask.array")
    X, y, _ = logistic_rows(n, intercept, d=20)
    X, y = X[order := np.argsort(y)], y[order]  # the first partition has few positives or none
    model = sl.LinearLossClassifier("squared_hinge", tol=1e-9)
    expected = model.fit(X, y).predict_proba(X)
    model.fit(da.from_array(X, chunks=((n // 2, 0, n // 2), 20)), y)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-3)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_scaled_digits(loss):
    """Scaling makes a pixel that is seldom inked a wild value, so leverages differ widely."""
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(scale(X), y, test_size=0.3, random_state=0)
    model = sl.LinearLossClassifier(loss, random_state=0).fit(X, y)
    assert log_loss(y_test, model.predict_proba(X_test)) < 0.214


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("alpha", [0.2, 1e-4])
@pytest.mark.parametrize("shape", [(120, 40), (60, 200)], ids=["tall", "wide"])
def test_calibration_on_few_rows_is_that_of_real_refits(loss, shape, alpha):
    X, y, _ = logistic_rows(shape[0], 0, d=shape[1], signal=10)
    X[:, :10] += 0.002 * shape[1] * y[:, None]
    model = sl.LinearLossClassifier(loss, alpha=alpha).fit(X, y)
    unseen = cross_val_predict(model, X, y, cv=KFold(30), method="decision_function")[:, None]
    best = logistic_regression(C=1e4).fit(unseen, y).predict_proba(unseen)
    found = expit(model.score_multiplier_ * unseen + model.score_offset_)
    assert log_loss(y, found) < 1.1 * log_loss(y, best)


def panel(n_subjects, n_visits, n_classes=2, seed=0):
    """Each subject's visits in turn. The first tells nothing, and the signal then grows."""
    rng = np.random.default_rng(seed)
    visit = np.tile(np.arange(n_visits), n_subjects)
    X = rng.normal(size=(len(visit), n_classes)) * visit[:, None] / n_visits
    return X, (4 * X + rng.gumbel(size=X.shape)).argmax(axis=1), softmax(4 * X, axis=1)


def test_a_panel_in_the_order_of_its_visits():
    X, drawn, chances = panel(5000, 8)
    # A subject keeps one class, so each class's rows have the visits' period too.
    y = np.repeat(np.arange(5000) % 2, 8)
    swapped = drawn != y
    X[swapped], chances[swapped] = X[swapped, ::-1], chances[swapped, ::-1]
    model = sl.LinearLossClassifier("hinge").fit(X, y)
    assert log_loss(y, model.predict_proba(X)) < 1.01 * log_loss(y, chances)


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    loss=st.sampled_from(["hinge", "squared_hinge", "huber"]),
    kind=st.sampled_from(["two classes", "three classes", "several labels", "many columns"]),
    order=st.sampled_from(["by visit", "by label", "by a column", "in turn"]),
    period=st.integers(2, 12),
    seed=st.integers(0, 10**6),
)
def test_periodic_and_sorted_orders_give_the_probabilities_of_shuffled_rows(
    loss, kind, order, period, seed
):
    rng, n_rows = np.random.default_rng(seed), 200 if kind == "many columns" else 6000
    X, labels, _ = panel(n_rows // period, period, 2 if kind == "two classes" else 3, seed)
    y = labels[:, None] == [0, 1] if kind == "several labels" else labels
    if kind == "many columns":
        X = np.hstack([X, rng.normal(size=(len(X), 40))])
    keys = {
        "by visit": np.arange(len(X)),
        "by label": labels,
        "by a column": X[:, 0],
        "in turn": np.abs(X[:, 0]).argsort().argsort() % (len(X) // period),
    }
    model = sl.LinearLossClassifier(loss, random_state=0)
    found, expected = (
        model.fit(X[rows], y[rows]).predict_proba(X)
        for rows in (np.argsort(keys[order], kind="stable"), rng.permutation(len(X)))
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("loss", ["hinge", "huber"])
def test_a_stream_of_single_rows_gets_sensible_probabilities(loss):
    X, y, truth = ratings(1000)
    model = sl.LinearLossClassifier(loss, random_state=0)
    for i in range(200):
        model.partial_fit(X[i : i + 1], y[i : i + 1], classes=range(4))
        if i == 10:
            assert log_loss(y, model.predict_proba(X)) < 2 * np.log(4)
    assert log_loss(y, model.predict_proba(X)) < 1.2 * log_loss(y, truth)
