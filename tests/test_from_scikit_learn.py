"""The page "From scikit-learn": both sides of each row of its tables are run, and compared."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, neural_network, svm
from sklearn.base import is_classifier
from sklearn.feature_selection import SelectFromModel
from sklearn.preprocessing import scale

import sklearn_losses as sl
from tests.setups import ROOT

PAGE = (ROOT / "docs" / "from-scikit-learn.md").read_text(encoding="utf-8")
N_ROWS = 120
rng = np.random.default_rng(0)
X = scale(rng.normal(size=(N_ROWS, 4)))
SIGNAL = X @ [1, -0.7, 0.3, 0] + 0.5 * rng.normal(size=N_ROWS)
POSITIVE, CLASSES = 3 * np.exp(SIGNAL / 2) + 4, np.digitize(SIGNAL + X[:, 3], [-0.6, 0.6])
WEIGHTS = rng.integers(1, 6, N_ROWS).astype(float)
NAMES = {
    k: v for module in (linear_model, neural_network, svm, sl) for k, v in vars(module).items()
}
# Penalties are strong, so that a wrong factor shows.
SYMBOLS = {"C": 0.05, "a": 0.1, "r": 0.3, "q": 0.7, "e": 0.2, "p": 1.5, "name": "modified_huber"}
AGAINST_THE_SUM = ("LogisticRegression", "Ridge", "MLPClassifier", "MLPRegressor")  # of the losses

# What brings each of scikit-learn's solvers to its optimum, with no penalised intercept.
LIBLINEAR = {"fit_intercept": False, "tol": 1e-9, "max_iter": 10**5, "random_state": 0}
# A network with no activation has one optimum, and rescales as one of relu units does.
NETWORK = {"activation": "identity", "hidden_layer_sizes": (3,), "solver": "lbfgs"}
NETWORK |= {"tol": 1e-9, "max_iter": 5000, "random_state": 0}
PRECISE = {
    "LogisticRegression": {"solver": "saga", "tol": 1e-8, "max_iter": 10**4, "random_state": 0},
    "LinearSVC": LIBLINEAR,
    "LinearSVR": LIBLINEAR,
    "SGDClassifier": {"tol": None, "max_iter": 2000, "random_state": 0},
    "QuantileRegressor": {},
    "MLPClassifier": NETWORK,
    "MLPRegressor": NETWORK,
}


def table(heading):
    """The rows under a heading, as lists of cells."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [line.split(" | ") for line in section.splitlines() if line.startswith("| ")][2:]


def code(cell):
    return re.findall("`([^`]+)`", cell)


def precise(model):
    return model.set_params(**PRECISE.get(type(model).__name__, {"tol": 1e-9}))


def outputs(model):
    if hasattr(model, "coefs_") and is_classifier(model):
        return model.predict_proba(X)
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


def assert_same(ours, theirs):
    assert_allclose(ours, theirs, atol=0.01 * np.std(theirs))
    assert np.std(theirs) > 0.05


def target_scale(y):
    return np.median(np.abs(y - np.median(y)))


@pytest.mark.filterwarnings("ignore:'C' was deprecated:FutureWarning")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("theirs", "ours"), [(c, code(row[1])[0]) for row in table("Models") for c in code(row[0])]
)
def test_a_row_of_the_models_gives_one_model(theirs, ours, weighted):
    kind = theirs.split("(")[0]
    if theirs.startswith("LogisticRegression(alpha") and not hasattr(NAMES[kind](), "alpha"):
        pytest.skip("It needs scikit-learn 1.10.")
    y = 4 * POSITIVE if kind == "MLPRegressor" else POSITIVE
    if is_classifier(NAMES[kind]()):
        y = SIGNAL > 0 if kind in ("SVC", "SGDClassifier") else CLASSES
    weights = WEIGHTS if weighted else np.ones(N_ROWS)
    copies = np.arange(N_ROWS).repeat(weights.astype(int))
    symbols = SYMBOLS | ({"a": SYMBOLS["a"] * N_ROWS} if kind in AGAINST_THE_SUM else {})
    symbols |= {"n": len(copies), "b": len(copies), "n_rows": N_ROWS, "s": target_scale(y[copies])}
    theirs, ours = precise(eval(theirs, NAMES | symbols)), eval(ours, NAMES | symbols)
    rows = X
    if kind.startswith("MLP"):
        ours.set_params(**NETWORK)
        rows = X / X[copies].std(axis=0)
    else:
        ours.set_params(tol=1e-8, fit_intercept=getattr(theirs, "fit_intercept", True))
        if ours.solver == "sgd":
            ours.set_params(tol=0, max_iter=300, random_state=0)
    assert_same(*(outputs(model.fit(rows, y, sample_weight=weights)) for model in (ours, theirs)))


@pytest.mark.parametrize(
    ("row", "layers", "activation", "scaled"),
    [(0, (3,), "identity", False), (1, (3, 3), "identity", False), (2, (1,), "tanh", True)],
)
def test_a_networks_alpha(row, layers, activation, scaled):
    y, options = 4 * POSITIVE, NETWORK | {"hidden_layer_sizes": layers, "activation": activation}
    symbols = {"a": 12.0, "b": N_ROWS, "h": len(layers), "s": target_scale(y)}
    alpha = eval(code(table("A network's alpha")[row][1])[0], symbols)
    unit = symbols["s"] if scaled else 1
    theirs = neural_network.MLPRegressor(alpha=symbols["a"], **options).fit(X, y / unit)
    ours = sl.MLPLossRegressor(alpha=alpha, **options).fit(X, y)
    assert ours.target_scale_ == pytest.approx(symbols["s"])
    assert_same(ours.predict(X), unit * theirs.predict(X))


def test_class_weights_of_linear_svc_with_many_classes():
    C, factors = 0.05, np.array([4.0, 1.0, 0.5])
    weights, by_class = factors[CLASSES], dict(enumerate(factors))

    def ours(n, **options):
        options |= {"alpha": 1 / (C * n), "fit_intercept": False, "tol": 1e-8}
        return sl.LinearLossClassifier("squared_hinge", **options)

    theirs = precise(svm.LinearSVC(C=C)).fit(X, CLASSES, weights)
    assert_same(ours(weights.sum(), class_weight=by_class).fit(X, CLASSES).coef_, theirs.coef_)
    theirs.set_params(class_weight=by_class).fit(X, CLASSES)
    for k, factor in by_class.items():
        own = np.equal(CLASSES, k)
        one = ours(np.where(own, factor, 1).sum(), class_weight={True: factor}).fit(X, own)
        assert_same(one.coef_[0], theirs.coef_[k])


def test_select_from_model_needs_a_threshold_to_keep_what_l1_kept():
    ours, theirs = sl.LinearLossRegressor(alpha=0.1, l1_ratio=1), linear_model.Lasso(0.1)
    kept = SelectFromModel(theirs).fit(X, SIGNAL).get_support()
    assert_array_equal(SelectFromModel(ours, threshold=1e-5).fit(X, SIGNAL).get_support(), kept)
    assert SelectFromModel(ours).fit(X, SIGNAL).get_support().sum() < kept.sum() < len(kept)


def test_the_perceptron_is_refused_with_the_reason():
    for attempt in (
        lambda: sl.LinearLossClassifier("perceptron").fit(X, CLASSES),
        lambda: sl.MLPLossClassifier("perceptron").partial_fit(X, CLASSES, [0, 1, 2]),
        lambda: sl.losses.get("perceptron"),
    ):
        with pytest.raises(ValueError, match=r"no useful optimum.*every weight is 0.*'hinge'"):
            attempt()
