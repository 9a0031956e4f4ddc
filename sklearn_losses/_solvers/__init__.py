"""Solvers: each takes an objective and returns a `Result`."""
