"""Losses: functions of targets and model outputs, and the base classes for writing your own."""

from ._loss import Loss
from ._names import get
from .base import (
    MarginFunction,
    MarginLoss,
    MulticlassLoss,
    PointwiseFunction,
    PointwiseLoss,
    ResidualFunction,
    ResidualLoss,
)
from .bounded import GeneralizedCrossEntropy, Ramp, Sigmoid
from .deviance import Gamma, Poisson, Tweedie
from .likelihood import Gaussian, NegativeBinomial
from .margin import Exponential, Focal, Hinge, Logistic, ModifiedHuber, SquaredHinge, ZeroOne
from .multi_score import MultiScoreLoss
from .multiclass import CrossEntropy, KLDivergence, MulticlassHinge
from .ordinal import Ordinal
from .ranking import Circle, Contrastive, ProxyCircle, RankingLoss, Triplet
from .residual import (
    AbsoluteError,
    EpsilonInsensitive,
    Expectile,
    Huber,
    LogCosh,
    MeanError,
    Quantile,
    SquaredEpsilonInsensitive,
    SquaredError,
)

__all__ = [
    "AbsoluteError",
    "Circle",
    "Contrastive",
    "CrossEntropy",
    "EpsilonInsensitive",
    "Expectile",
    "Exponential",
    "Focal",
    "Gamma",
    "Gaussian",
    "GeneralizedCrossEntropy",
    "Hinge",
    "Huber",
    "KLDivergence",
    "LogCosh",
    "Logistic",
    "Loss",
    "MarginFunction",
    "MarginLoss",
    "MeanError",
    "ModifiedHuber",
    "MultiScoreLoss",
    "MulticlassHinge",
    "MulticlassLoss",
    "NegativeBinomial",
    "Ordinal",
    "PointwiseFunction",
    "PointwiseLoss",
    "Poisson",
    "ProxyCircle",
    "Quantile",
    "Ramp",
    "RankingLoss",
    "ResidualFunction",
    "ResidualLoss",
    "Sigmoid",
    "SquaredEpsilonInsensitive",
    "SquaredError",
    "SquaredHinge",
    "Triplet",
    "Tweedie",
    "ZeroOne",
    "get",
]
