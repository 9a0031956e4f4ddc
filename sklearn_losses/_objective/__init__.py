"""How a model, a loss, weights and a penalty add up to the function that is minimised."""
