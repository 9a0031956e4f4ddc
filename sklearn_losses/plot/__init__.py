"""Pictures of losses, fitted models and searches. They need Matplotlib, the `plot` extra.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from ._boundary import decision_boundary
from ._coefficients import coefficients
from ._losses import loss_curves, margins
from ._search import search_scores
from ._training import training_curves

__all__ = [
    "coefficients",
    "decision_boundary",
    "loss_curves",
    "margins",
    "search_scores",
    "training_curves",
]
