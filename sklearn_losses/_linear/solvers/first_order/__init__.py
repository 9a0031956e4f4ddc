"""Solvers that need only products with X, or with its columns."""
