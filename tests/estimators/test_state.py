"""What a fitted estimator remembers, through failures and any order of calls."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError

from sklearn_losses import losses
from tests.callbacks import After
from tests.setups import ESTIMATORS, SETUPS, STREAMING, SUPERVISED, assert_same, each, feed, quality


def snapshot(model):
    """Every fitted attribute, by value."""
    parameters = model.get_params()
    state = {name: value for name, value in vars(model).items() if name not in parameters}
    return {name: pickle.dumps(value) for name, value in state.items() if name != "_skl_callbacks"}


def interrupt():
    raise KeyboardInterrupt


@each(SETUPS)
@pytest.mark.parametrize("warm_start", [False, True])
def test_a_failed_or_interrupted_fit_leaves_the_model_whole(setup, warm_start):
    X, y = setup.data(40)
    model = setup.brief(warm_start=warm_start and setup.solver != "sdca").fit(X, y)
    before = snapshot(model)
    with pytest.raises(ValueError, match=r"NaN|features"):
        model.fit(np.full((40, 2), np.nan), y + 5)
    assert snapshot(model) == before
    with pytest.raises(KeyboardInterrupt):
        model.set_callbacks(After(1, interrupt)).fit(-X, y)
    assert snapshot(model) == before


@each(STREAMING)
def test_an_interrupted_batch_leaves_the_stream_whole(setup):
    X, y = setup.data(40)
    before = snapshot(model := feed(setup.make(), X, y))
    with pytest.raises(KeyboardInterrupt):
        feed(model.set_callbacks(After(1, interrupt)), -X, y)
    assert snapshot(model) == before


@each(ESTIMATORS)
def test_a_failed_first_fit_leaves_no_model(setup):
    (X, y), model = setup.data(40), setup.brief()
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X * np.nan, y)
    assert snapshot(model) == {}
    with pytest.raises(NotFittedError):
        model.raw_predict(X)


@each(SETUPS)
def test_fit_forgets_all_that_came_before(setup):
    X, y = setup.data(40)
    model = setup.brief(early_stopping=True).fit(*setup.data(90, 3, classes=3))
    if hasattr(model.set_params(early_stopping=False), "partial_fit"):
        feed(model, *setup.data(90, 3, classes=3), classes=None)
    assert snapshot(model.fit(X, y)) == snapshot(setup.brief().fit(X, y))


@each(ESTIMATORS)
def test_set_params_does_not_change_a_fitted_model(setup):
    X, y = setup.data(40)
    model = setup.brief(loss=losses.Circle() if setup.embedder else losses.Huber(0.5)).fit(X, y)
    original = copy.deepcopy(model)
    changes = {"loss__delta": 9, "activation": "tanh", "fit_intercept": False, "normalize": False}
    changes |= {"hidden_layer_sizes": (3, 3), "n_components": 1, "class_weight": {0: 9}}
    model.set_params(**{name: changes[name] for name in changes.keys() & model.get_params()})
    for name in "transform", "predict", "predict_proba", "loss_samples":
        if hasattr(model, name):
            arguments = (X, y) if name == "loss_samples" else (X,)
            expected = getattr(original, name)(*arguments)
            np.testing.assert_array_equal(getattr(model, name)(*arguments), expected)


@each([setup for setup in ESTIMATORS if not setup.embedder])
def test_any_order_of_calls_works(setup):
    X, y = setup.data()
    steps = {
        "fit": lambda model: model.set_params(warm_start=False).fit(X, y),
        "warm start": lambda model: model.set_params(warm_start=True).fit(sp.csr_array(X), y),
        "batch": lambda model: feed(model, X, y),
        "float32 batch": lambda model: feed(model, X.astype(np.float32), y),
        "other loss": lambda model: model.set_params(loss="huber", solver="sgd"),
        "reload": lambda model: pickle.loads(pickle.dumps(model)),
    }
    for order in itertools.product(steps, repeat=3):
        model = setup.brief()
        for name in *order, "batch":
            model = steps[name](model)
        assert np.isfinite(model.raw_predict(X)).all(), order
        assert len(model.loss_curve_) == model.n_iter_, order


@each([setup for setup in SETUPS if setup.solver != "sdca"])
def test_a_warm_start_goes_on_from_the_fitted_model(setup):
    X, y = setup.data()
    model = setup.make(warm_start=True).fit(X, y)
    fitted = copy.deepcopy(model)
    model.set_params(max_iter=1, tol=0, learning_rate_init=1e-9).fit(X, y)
    assert_same(model, fitted, X, tolerance=0.05 if setup.solver in ("lbfgs", "cd") else 1e-4)


@each([setup for setup in SUPERVISED if setup.solver != "sdca"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_warm_start_copes_with_features_in_new_units(setup):
    X, y = setup.data()
    model = setup.make(warm_start=True).fit(X, y)
    X = 1e4 * X + 1e5
    assert model.fit(X, y).score(X, y) > 0.85


@each(SUPERVISED)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_one_more_row_does_not_undo_a_fit(setup, form):
    X, y = setup.data()
    model = setup.make().fit(form(X), y).set_params(solver="auto")
    score = model.score(X, y)
    assert feed(model, form(X[:1]), y[:1]).score(X, y) > score - 0.05


@each(ESTIMATORS)
def test_training_that_cannot_go_on_says_why(setup):
    X, y = setup.data(60)
    model = setup.brief(warm_start=True).fit(X, y)
    resumers = [model.fit, *[getattr(model, "partial_fit", None)] * (not setup.embedder)]
    for resume in resumers:
        with pytest.raises(ValueError, match=r"3 features.*expecting 5"):
            resume(X[:, :3], y)
        if not setup.embedder:
            with pytest.raises(ValueError, match=r"classes|outputs|warm_start=False"):
                resume(X, np.column_stack([y, y]) if setup.regressor else y + 1)
    if not setup.linear:
        model.set_params(hidden_layer_sizes=(3,))
        for resume in resumers:
            with pytest.raises(ValueError, match=r"sizes.*warm_start=False"):
                resume(X, y)


@each(SUPERVISED)
def test_partial_fit_exists_only_for_stochastic_solvers(setup):
    assert hasattr(setup.make(), "partial_fit") == (setup.solver in ("sgd", "adam"))


@each(STREAMING)
@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_batch_that_weighs_zero_changes_nothing(setup, position):
    X, y = setup.data()
    plain, padded = setup.make(), setup.make()
    for i, rows in enumerate(np.split(np.arange(150), 3)):
        if i == position:
            before = snapshot(padded)
            feed(padded, 1e6 * X, y[::-1], sample_weight=np.zeros(200))
            assert position == 0 or snapshot(padded) == before
        feed(plain, X[rows], y[rows]), feed(padded, X[rows], y[rows])
    assert_same(padded, plain, X, tolerance=0)


@each(STREAMING)
@pytest.mark.parametrize("start", ["one row", "one end", "zeros", "tiny", "huge"])
def test_an_unusual_first_batch_does_not_spoil_the_stream(setup, start):
    X, y = setup.data(1000)
    rows = {"one row": [0], "one end": np.argsort(y)[:20]}.get(start, np.arange(5))
    factor = {"zeros": 0, "tiny": 1e-6, "huge": 100}.get(start, 1)
    model, plain = feed(setup.make(), factor * X[rows], y[rows]), setup.make()
    for rows in np.split(np.arange(1000), 5) * 10:
        feed(model, X[rows], y[rows]), feed(plain, X[rows], y[rows])
    assert quality(model, X, y) > max(quality(plain, X, y) - 0.05, 0.8)


@each([setup for setup in STREAMING if not setup.regressor])
def test_batches_may_lack_a_declared_class_but_not_hold_another(setup):
    X, y = setup.data(300, classes=3)
    model = setup.make()
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, y)
    for lacking in [0, 1, 2] * 30:
        model.partial_fit(X[y != lacking], y[y != lacking], classes={0, 1, 2})
    assert model.score(X, y) > 0.7
    before = snapshot(model)
    with pytest.raises(ValueError, match=r"label 3.*\[0, 1, 2\]"):
        model.partial_fit(X, y + 1)
    with pytest.raises(ValueError, match="its classes are"):
        model.partial_fit(X, y, classes=[0, 1, 2, 3])
    assert snapshot(model) == before


@each(STREAMING)
@pytest.mark.parametrize("begin", [feed, lambda model, X, y: model.fit(X, y)], ids=["batch", "fit"])
def test_a_saved_stream_continues_identically(setup, begin):
    X, y = setup.data()
    model = begin(setup.brief(random_state=None), X, y)
    twin = pickle.loads(pickle.dumps(model))
    for rows in np.split(np.arange(200), 4):
        feed(model, X[rows], y[rows]), feed(twin, X[rows], y[rows])
    assert_same(twin, model, X, tolerance=0)


@each(STREAMING)
def test_a_model_keeps_no_view_of_its_inputs(setup):
    X, y = setup.data()
    classes = np.array([0, 1])
    before = snapshot(model := feed(setup.make(), X, y, classes))
    X[:] = y[:] = classes[:] = 7
    assert snapshot(model) == before
