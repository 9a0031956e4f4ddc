"""Solvers that factor a Hessian in each step."""
