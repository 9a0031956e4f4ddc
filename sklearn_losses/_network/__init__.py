"""The multi-layer perceptron: its model, objective, solvers and defaults."""
