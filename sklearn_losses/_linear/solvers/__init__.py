"""Solvers of a linear `Problem`, each one published method."""
