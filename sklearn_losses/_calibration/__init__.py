"""From a classifier's scores to probabilities."""
