"""The penalty that keeps a learnt spread from collapsing onto a few rows.

With d weights, a mean can pass through d rows exactly. A spread that is a function of X then gains
by falling towards zero there, which draws the mean still closer to them. The usual penalty does not
prevent that, since it grows no stronger with d, and vanishes beside columns in large units.

So each score gets the prior that it varies over the rows by about 0.4 of its unit in all, shared
evenly among the standardised columns (a diagonal form of Zellner's g-prior, 1986). At the default
alpha that shrinks the weights by a share of about 6 d / n, and so fades as the rows grow.
"""

from __future__ import annotations

import numpy as np

from .._task.task import Task
from .._typing import Array

# Of that prior. With far more columns than rows, ridge leaves a share s^2 / (s^2 + 1 / PRECISION)
# of each y as its residual, where s is the spread in y's scale. s can equal that only from 4 on,
# and a spread that varies over the rows needs some more.
PRECISION = 6.0


def against_collapse(task: Task) -> Array | float:
    """Each column's further L2 penalty, as a multiple of the usual strength."""
    calculus, variance = task.calculus, task.columns.typical.variance
    if not calculus.learns_spread:
        return 0.0
    d = float(np.count_nonzero(variance))
    if task.n_outputs - calculus.n_constants == 1:
        # A constant spread collapses only if the mean can pass through all the rows. So its prior
        # begins at two rows for each column, and is whole at one.
        d = min(max(2 * d - task.weight, 0), d)
    return PRECISION * d * variance
