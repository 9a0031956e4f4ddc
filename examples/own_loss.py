"""Your own loss: a bare function, a class with a parameter, and a loss of all the class scores."""

import numpy as np
from scipy.special import softmax
from sklearn.datasets import load_wine

from sklearn_losses import LinearLossClassifier, LossSearchCV, losses


def steep_logistic(margin):
    return np.logaddexp(0, -3 * margin)


class SoftHinge(losses.MarginLoss):
    def __init__(self, sharpness=3.0):
        self.sharpness = sharpness

    @staticmethod
    def value(margin, sharpness):
        return np.logaddexp(0, sharpness * (1 - margin)) / sharpness


class Brier(losses.MulticlassLoss):
    soft_labels = True  # y arrives as one-hot rows

    @staticmethod
    def value(y, scores):
        return ((softmax(scores, axis=1) - y) ** 2).sum(axis=1)


X, y = load_wine(return_X_y=True)
candidates = ["hinge", steep_logistic, SoftHinge(1.0), SoftHinge(10.0), Brier()]
search = LossSearchCV(LinearLossClassifier(), candidates, alphas=[0.1, 0.01], cv=3).fit(X, y)
print(search.summary_)
