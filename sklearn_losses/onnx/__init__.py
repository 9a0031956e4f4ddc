"""Export to ONNX. Importing this module registers the estimators with skl2onnx.

After that, `skl2onnx.to_onnx` takes the classifiers, the regressors, `MetricEmbedder` and a fitted
`LossSearchCV`, alone or in a `Pipeline`. A classifier has the options `zipmap`, `nocl`,
`output_class_labels` and `raw_scores`.
"""

try:
    import skl2onnx  # noqa: F401
except ImportError as error:
    raise ImportError(
        "sklearn_losses.onnx needs skl2onnx and a scikit-learn that it supports. Install the "
        "onnx extra, with pip install '.[onnx]' in a clone."
    ) from error

from ._converters import register as _register

_register()
