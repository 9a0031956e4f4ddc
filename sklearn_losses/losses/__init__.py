"""Losses: functions of targets and model outputs, and the base classes for writing your own."""

from ._names import get
from .base import (
    Loss,
    MarginFunction,
    MarginLoss,
    MulticlassLoss,
    ResidualFunction,
    ResidualLoss,
)
from .bounded import GeneralizedCrossEntropy, Ramp, Sigmoid
from .margin import Exponential, Focal, Hinge, Logistic, ModifiedHuber, SquaredHinge, ZeroOne
from .multiclass import CrossEntropy, KLDivergence, MulticlassHinge
from .ranking import Circle, Contrastive, ProxyCircle, RankingLoss, Triplet
from .residual import AbsoluteError, EpsilonInsensitive, Huber, MeanError, Quantile, SquaredError

__all__ = [
    "AbsoluteError",
    "Circle",
    "Contrastive",
    "CrossEntropy",
    "EpsilonInsensitive",
    "Exponential",
    "Focal",
    "GeneralizedCrossEntropy",
    "Hinge",
    "Huber",
    "KLDivergence",
    "Logistic",
    "Loss",
    "MarginFunction",
    "MarginLoss",
    "MeanError",
    "ModifiedHuber",
    "MulticlassHinge",
    "MulticlassLoss",
    "ProxyCircle",
    "Quantile",
    "Ramp",
    "RankingLoss",
    "ResidualFunction",
    "ResidualLoss",
    "Sigmoid",
    "SquaredError",
    "SquaredHinge",
    "Triplet",
    "ZeroOne",
    "get",
]
