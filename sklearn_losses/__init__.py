"""scikit-learn linear models and small MLPs that take a pluggable loss."""

from . import losses, plot
from .embedding import MetricEmbedder
from .inference import coef_covariance, coef_table
from .linear import LinearLossClassifier, LinearLossRegressor
from .mining import mine_triplets
from .mlp import MLPLossClassifier, MLPLossRegressor
from .search import LossSearchCV

__version__ = "0.2.0"

__all__ = [
    "LinearLossClassifier",
    "LinearLossRegressor",
    "LossSearchCV",
    "MLPLossClassifier",
    "MLPLossRegressor",
    "MetricEmbedder",
    "coef_covariance",
    "coef_table",
    "losses",
    "mine_triplets",
    "plot",
]
