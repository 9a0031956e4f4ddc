"""scikit-learn linear models and small MLPs that take a pluggable loss."""

from . import losses
from .linear import LinearLossClassifier, LinearLossRegressor
from .mlp import MLPLossClassifier, MLPLossRegressor

__all__ = [
    "LinearLossClassifier",
    "LinearLossRegressor",
    "MLPLossClassifier",
    "MLPLossRegressor",
    "losses",
]
