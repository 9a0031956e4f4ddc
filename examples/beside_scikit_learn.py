"""The models of LogisticRegression and LinearSVC, through one estimator."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC

from sklearn_losses import LinearLossClassifier

X, y = load_breast_cancer(return_X_y=True)
X = scale(X)  # for scikit-learn's solvers
C = 0.1
# From scikit-learn 1.10, LogisticRegression has alpha = 1 / C in the place of C.
strength = {"alpha": 1 / C} if hasattr(LogisticRegression(), "alpha") else {"C": C}

pairs = {
    "logistic": LogisticRegression(**strength, tol=1e-8),
    # LinearSVC penalises its intercept; a large intercept_scaling all but lifts that.
    "squared_hinge": LinearSVC(C=C, tol=1e-8, intercept_scaling=100),
}
for loss, theirs in pairs.items():
    ours = LinearLossClassifier(loss=loss, alpha=1 / (C * len(y)), tol=1e-8).fit(X, y)
    theirs.fit(X, y)
    print(
        f"{loss} and {type(theirs).__name__}: "
        f"coefficients differ by at most {np.abs(ours.coef_ - theirs.coef_).max():.1e}, "
        f"and {np.mean(ours.predict(X) == theirs.predict(X)):.1%} of predictions agree"
    )
