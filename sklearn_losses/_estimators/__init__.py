"""The fitting path that all estimators share, and scikit-learn's contract around it."""
