"""Standard errors of a fitted linear model's weights, under any loss."""
