"""What the solvers of linear models and of networks share."""
