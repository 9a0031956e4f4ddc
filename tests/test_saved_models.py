"""Models saved now, and in every earlier format, load and predict as they did."""

import io
import pickle

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_losses._estimators import saving
from tests.saved.make import LABELS, TARGET, X, fitted_models, predictions
from tests.setups import ROOT, run_python

LOADER = """
import pickle, sys
from pathlib import Path
import joblib, numpy as np, skops.io
from tests.saved.make import predictions

folder = Path(sys.argv[1])
trusted = skops.io.get_untrusted_types(file=folder / "skops")
loaded = {
    "pickle": pickle.loads((folder / "pickle").read_bytes()),
    "joblib": joblib.load(folder / "joblib", mmap_mode="r"),
    "skops": skops.io.load(folder / "skops", trusted=trusted),
}
for name, models in loaded.items():
    np.savez(folder / f"{name}.npz", **predictions(models))
"""


@pytest.fixture(scope="module")
def models():
    return fitted_models()


def test_models_predict_identically_in_a_new_process(models, tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(models))
    joblib.dump(models, tmp_path / "joblib")
    skops.io.dump(models, tmp_path / "skops")
    run_python("-c", LOADER, tmp_path)
    for saver in "pickle", "joblib", "skops":
        with np.load(tmp_path / f"{saver}.npz") as found:
            for name, expected in predictions(models).items():
                assert_array_equal(found[name], expected, f"{saver}: {name}", strict=True)


def test_a_stream_goes_on_from_skops_or_a_read_only_map(models, tmp_path):
    for name, y in ("linear_stream", TARGET), ("mlp_stream", LABELS):
        joblib.dump(models[name], tmp_path / name)
        saved = skops.io.dumps(models[name])
        expected = pickle.loads(pickle.dumps(models[name])).partial_fit(X, y).raw_predict(X)
        for twin in (
            joblib.load(tmp_path / name, mmap_mode="r"),
            skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved)),
        ):
            assert_array_equal(twin.partial_fit(X, y).raw_predict(X), expected)


def test_a_saved_model_names_nothing_private_or_compiled(models):
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    # A search also holds scikit-learn's scorer, as GridSearchCV does.
    Recorder(io.BytesIO(pickle.dumps(models | {"search": None}))).load()
    assert {module.partition(".")[0] for module in modules} <= {"numpy", "sklearn_losses"}
    assert not [module for module in modules if module.startswith("sklearn_") and "._" in module]


def test_a_newer_format_is_refused(models, monkeypatch):
    newer = saving.FORMAT_VERSION + 1
    with monkeypatch.context() as patch:
        patch.setattr(saving, "FORMAT_VERSION", newer)
        saved = [(pickle.dumps(model), skops.io.dumps(model)) for model in models.values()]
    for pickled, zipped in saved:
        with pytest.raises(ValueError, match=f"format {newer}.*Upgrade"):
            pickle.loads(pickled)
        with pytest.raises(ValueError, match=f"format {newer}.*Upgrade"):
            skops.io.loads(zipped, trusted=skops.io.get_untrusted_types(data=zipped))


@pytest.mark.parametrize("version", range(1, saving.FORMAT_VERSION + 1))
def test_models_of_every_format_predict_as_they_did_and_train_on(version):
    stem = ROOT / "tests" / "saved" / f"format-{version}"
    old = pickle.loads(stem.with_suffix(".pickle").read_bytes())
    found = predictions(old)
    with np.load(stem.with_suffix(".npz")) as recorded:
        assert set(recorded) == set(found)
        for name, expected in recorded.items():
            if expected.dtype.kind == "f":  # another machine's BLAS may round otherwise
                assert_allclose(found[name], expected, rtol=1e-9, atol=1e-12, err_msg=name)
            else:
                assert_array_equal(found[name], expected, name, strict=True)
    assert old["linear_stream"].partial_fit(X, TARGET).n_iter_ == 2
    assert old["mlp_stream"].partial_fit(X, LABELS).n_iter_ == 2


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_classifier_has_no_ordered_classes(version):
    path = ROOT / "tests" / "saved" / f"format-{version}.pickle"
    model = pickle.loads(path.read_bytes())["mlp_stream"]
    assert (model.class_order_, model.thresholds_) == (None, None)


@pytest.mark.parametrize("version", [1, 2])
def test_networks_from_before_curves_stay_plain(version):
    old = pickle.loads((ROOT / "tests" / "saved" / f"format-{version}.pickle").read_bytes())
    assert not hasattr(old["embedder"], "feature_curves")
    for model, y in (old["mlp_classifier"], LABELS), (old["mlp_regressor"], X**2):
        assert model.get_params()["feature_curves"] == "auto"
        before = model.score(X, y)
        assert model.set_params(warm_start=True).fit(X, y).score(X, y) >= before
        for fitted in model, model.partial_fit(X, y), clone(model).fit(X, y):
            assert fitted.curve_columns_ is None and fitted.coefs_[0].shape == (3, 4)


# The first score that release 0.1.0 gives, after more batches, for the models that it saved. A
# linear model gets ten of one row each, since that release shuffled a batch in another way.
@pytest.mark.parametrize(
    ("name", "y", "expected"),
    [
        ("linear_classifier", LABELS, -2.2405285897316314),
        ("linear_regressor", TARGET, -0.7760890988745739),
        ("linear_stream", TARGET, -0.6100035956843832),
        ("mlp_classifier", LABELS, -6.589280201001501),
        ("mlp_regressor", X**2, 0.4814382192921535),
        ("mlp_stream", LABELS, -0.09611836395141767),
    ],
)
def test_streams_of_format_1_go_on_as_they_would_have(name, y, expected):
    model = pickle.loads((ROOT / "tests" / "saved" / "format-1.pickle").read_bytes())[name]
    assert not name.startswith("linear") or model.dual_gap_ is None
    batches = [slice(i, i + 1) for i in range(10)] if name.startswith("linear") else [slice(None)]
    for rows in batches:
        model.partial_fit(X[rows], y[rows])
    assert model.raw_predict(X)[0, 0] == pytest.approx(expected, rel=1e-6)
