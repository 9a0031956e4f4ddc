"""Solvers that step on one row at a time."""
