"""What an estimator and a model exchange: a task, its units, and the trained layers."""
