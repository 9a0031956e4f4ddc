"""What is read from a loss's formula: slopes, convexity, kinks and conjugates."""
