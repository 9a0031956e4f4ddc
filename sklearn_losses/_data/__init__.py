"""How X is stored, and what can be said of it without a loss or a model."""
