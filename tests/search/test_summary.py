"""What a search reports: `summary_`, `constant_score_` and `row_losses_`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_digits
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import make_scorer, mean_pinball_loss, roc_auc_score
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_predict, cross_val_score

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, losses
from tests.search.setups import ALPHAS, PRICES, WEIGHTS, X, scaled, small, y
from tests.setups import ROOT

FIRST_COLUMNS = ["best_alpha", "mean_score", "std_score", "fit_time"]
LAST_COLUMNS = ["gain", "p_value", "distinguishable"]


def test_summary_holds_each_loss_at_its_best_alpha():
    def smooth(margin):
        return np.logaddexp(0, -3 * margin)

    tried = ["hinge", losses.Huber(delta=0.5), smooth, "hinge"]
    search = small(losses=tried, scoring="neg_log_loss").fit(X, y)
    summary, names = search.summary_, ["hinge", "Huber(delta=0.5)", "smooth", "hinge (2)"]
    assert sorted(summary.index) == sorted(names)
    assert summary["mean_score"].is_monotonic_decreasing and (summary["fit_time"] > 0).all()
    folds = np.array([search.cv_results_[f"split{i}_test_score"] for i in range(3)])
    for name, scores in zip(names, folds.T.reshape(4, 3, 3)):
        best = scores.mean(axis=1).argmax()
        expected = [ALPHAS[best], scores[best].mean(), scores[best].std()]
        assert summary.loc[name].tolist()[:3] == pytest.approx(expected)
    assert len(pd.DataFrame(search.cv_results_)) == 12


def share_right(estimator, X, y):
    return np.mean(estimator.predict(X) == y)


@pytest.mark.parametrize(
    ("scoring", "refit", "columns"),
    [
        (None, True, {"accuracy": "score"}),
        ("neg_log_loss", True, {"neg_log_loss": "score"}),
        (share_right, True, {"share_right": "score"}),
        (["f1", "roc_auc"], "roc_auc", {"f1": "f1", "roc_auc": "roc_auc"}),
        ({"gain": "roc_auc"}, "gain", {"test_gain": "gain"}),
        (lambda *a: {"a": share_right(*a), "b": 2.0}, "a", {"a": "a", "b": "b"}),
    ],
)
def test_each_metric_has_a_named_column(scoring, refit, columns):
    search = small(scoring=scoring, refit=refit).fit(X, y)
    assert list(search.summary_) == [*FIRST_COLUMNS, *columns, *LAST_COLUMNS]
    winner = search.summary_.iloc[0]
    for column, key in columns.items():
        assert winner[column] == search.cv_results_[f"mean_test_{key}"][search.best_index_]
    assert winner["gain"] == search.best_score_ - search.constant_score_


def test_the_summary_prints_every_column_and_is_a_data_frame():
    summary = small(scoring=["accuracy", "f1", "roc_auc"], refit="roc_auc").fit(X, y).summary_
    with pd.option_context("display.max_columns", 4, "display.width", 40):
        header, _, first, _ = str(summary).splitlines()
    assert header.split() == list(summary)
    assert first.split()[2] == f"{summary['mean_score'].iloc[0]:.4f}"
    assert type(pickle.loads(pickle.dumps(summary))) is type(summary.round(2)) is pd.DataFrame


def test_losses_are_compared_with_the_winner_by_a_corrected_paired_t_test():
    def backwards(margin):
        return (margin + 1) ** 2

    tried = ["logistic", "huber", backwards, "logistic"]
    search = small(losses=tried, alphas=[0.01], cv=KFold(6), scoring="roc_auc").fit(X, y)
    folds = np.array([search.cv_results_[f"split{i}_test_score"] for i in range(6)]).T
    summary, winner = search.summary_, folds[search.best_index_]
    for name, scores in zip(search.cv_results_["loss_name"], folds):
        expected = 1.0
        if (scores != winner).any():
            t = stats.ttest_rel(winner, scores).statistic * np.sqrt((1 / 6) / (1 / 6 + 40 / 200))
            expected = 2 * stats.t.sf(abs(t), 5)
        assert summary.loc[name, "p_value"] == pytest.approx(expected)
    assert summary.index[summary["distinguishable"]].tolist() == ["backwards"]


def test_one_split_tells_no_losses_apart():
    summary = small(cv=ShuffleSplit(1, random_state=0), scoring="neg_log_loss").fit(X, y).summary_
    assert np.isnan(summary["p_value"].iloc[1]) and not summary["distinguishable"].any()


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "roc_auc", share_right])
def test_a_classifiers_constant_model_predicts_the_base_rates(scoring):
    labels = X[:, 0] > 1
    model = scaled(LinearLossClassifier(class_weight="balanced"))
    expected = cross_val_score(DummyClassifier(), X, labels, cv=3, scoring=scoring).mean()
    assert small(model, scoring=scoring).fit(X, labels).constant_score_ == pytest.approx(expected)


def test_the_constant_model_is_weighted():
    weights = WEIGHTS * (1 + 3 * y)
    rows = np.arange(len(y))
    search = small(cv=[(rows[:160], rows[160:])], scoring="neg_log_loss").fit(X, y, weights)
    rate = np.average(y[:160], weights=weights[:160])
    expected = np.average(np.log(np.where(y, rate, 1 - rate))[160:], weights=weights[160:])
    assert search.constant_score_ == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scoring", "dummy"),
    [
        (None, DummyRegressor()),
        ("neg_mean_absolute_error", DummyRegressor(strategy="median")),
        (
            make_scorer(mean_pinball_loss, greater_is_better=False, alpha=0.9),
            DummyRegressor(strategy="quantile", quantile=0.9),
        ),
    ],
)
def test_a_regressors_constant_model_suits_the_metric(scoring, dummy):
    tried = ["absolute_error", losses.Quantile(0.9)]
    search = small(LinearLossRegressor(), losses=tried, scoring=scoring).fit(X, PRICES)
    expected = cross_val_score(dummy, X, PRICES, cv=3, scoring=scoring).mean()
    assert search.constant_score_ == pytest.approx(expected, rel=0.01)


def test_soft_labels_have_a_constant_model():
    def closeness(estimator, X, y):
        return -np.mean((estimator.predict_proba(X) - y) ** 2)

    share = 1 / (1 + np.exp(-X[:, 0]))
    soft = np.column_stack([share, 1 - share])
    search = small(losses=["cross_entropy"], scoring=closeness).fit(X, soft)
    expected = cross_val_score(DummyRegressor(), X, soft, cv=3, scoring="neg_mean_squared_error")
    assert search.constant_score_ == pytest.approx(expected.mean(), rel=0.01)


@pytest.mark.filterwarnings("error")
def test_a_warning_says_when_nothing_beat_the_constant_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    rare = X[:, 0] + rng.logistic(size=1500) > 3.5
    with pytest.warns(UserWarning, match="Nothing beat the constant model.*'neg_log_loss'"):
        small().fit(X, rare)
    assert (small(scoring="neg_log_loss").fit(X, rare).summary_["gain"] > 0.01).all()


def test_row_losses_are_the_winners_on_held_out_rows():
    model = scaled(LinearLossClassifier())
    search = small(model, losses=["logistic"], cv=KFold(3, shuffle=True, random_state=0)).fit(X, y)
    held_out = cross_val_predict(search.best_estimator_, X, y, cv=search.cv, method="predict_proba")
    np.testing.assert_allclose(search.row_losses_, -np.log(held_out[np.arange(len(y)), y]))


def test_row_losses_average_over_folds_and_are_in_the_models_units():
    model = TransformedTargetRegressor(
        scaled(LinearLossRegressor()), func=np.log, inverse_func=np.exp
    )
    cv = ShuffleSplit(3, test_size=0.4, random_state=0)
    search = small(model, losses=["squared_error"], alphas=[0.1], cv=cv).fit(X, PRICES)
    found = []
    for train, test in cv.split(X):
        predicted = search.best_estimator_.fit(X[train], PRICES[train]).predict(X[test])
        found.append(pd.Series(np.log(predicted / PRICES[test]) ** 2 / 2, test))
    expected = pd.concat(found).groupby(level=0).mean().reindex(range(len(X)))
    assert expected.isna().any()
    np.testing.assert_allclose(search.row_losses_, expected, rtol=1e-6)


def test_only_a_row_whose_class_was_never_trained_on_has_no_loss():
    search = small(cv=KFold(3)).fit(X, np.r_[2, y[1:]])
    assert np.flatnonzero(np.isnan(search.row_losses_)).tolist() == [0]


def test_row_losses_find_flipped_labels():
    X, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    flipped = rng.random(len(y)) < 0.1
    labels = np.where(flipped, (y + rng.integers(1, 10, len(y))) % 10, y)
    search = small(alphas=[10, 0.1], refit=False).fit(X, labels)
    assert roc_auc_score(flipped, search.row_losses_) > 0.95


def test_a_search_saved_in_format_1_has_a_summary():
    search = pickle.loads((ROOT / "tests/saved/format-1.pickle").read_bytes())["search"]
    summary = search.summary_
    assert list(summary) == [*FIRST_COLUMNS, "accuracy", *LAST_COLUMNS]
    assert summary.iloc[0, :2].tolist() == [search.best_params_["alpha"], search.best_score_]
    assert summary["gain"].isna().all() and summary["p_value"].notna().all()
    assert not search.multimetric_ and not hasattr(search, "row_losses_")
