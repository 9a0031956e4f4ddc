"""Models: from parameters to outputs, and the gradient back."""
