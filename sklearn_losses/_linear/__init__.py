"""Linear models: the problem, the proof of its optimum, and the solvers."""
