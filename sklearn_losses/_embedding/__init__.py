"""The embedder's geometry, its comparisons and their training."""
