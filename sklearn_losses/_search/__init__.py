"""The parts of `LossSearchCV`. They use only the public API of the estimators."""
