"""When L-BFGS forms a new preconditioner, and of which form. Costs are counted in iterations.

It takes a better form once its iterations have cost as much as that would. So an easy problem never
pays for a large Hessian, and a hard one loses at most a factor of two.
"""

from __future__ import annotations

import math

import numpy as np

from ...._typing import Array
from ...problem import Problem
from ...work import Work
from .preconditioner import diagonal_form, full_forms

FEWEST_ITERATIONS = 4  # hardly any problem needs fewer, so their cost can be spent at once
# A Hessian is renewed once the iterations since have cost this many times as much. A good one gives
# steps of length 1, so an iteration counts as 1 + MISS_WEIGHT * |log(its step's length)|.
PAYBACK, MISS_WEIGHT = 4.0, 8.0
SHORT_STEP = 0.1  # along a new Hessian's direction: its sample has missed rows that matter


class Renewal:
    """`form` is the one in use, and `better` those that are still too dear."""

    def __init__(self, problem: Problem, work: Work) -> None:
        forms = full_forms(problem, work)
        if not forms or forms[0].cost(work) > FEWEST_ITERATIONS:
            forms.insert(0, diagonal_form(problem, work))
        self.work, (self.form, *self.better) = work, forms
        self.n_iterations, self.since_renewal = 0, math.inf
        # Where curvature ends abruptly, as under the squared hinge, one step outdates a Hessian.
        self.abrupt = problem.calculus.goes_flat and not problem.calculus.kinked
        self._take_affordable_form()

    @property
    def is_due(self) -> bool:
        payback = 1 if self.abrupt and not self.form.diagonal else PAYBACK
        return self.since_renewal + 1 >= payback * self.form.cost(self.work)

    def demand(self) -> None:
        self.since_renewal = math.inf

    def count_renewal(self) -> None:
        self.since_renewal = 0.0

    def count_iteration(self, steps: Array) -> None:
        if not self.since_renewal and steps.max() < SHORT_STEP and (size := self.form.sample_size):
            doubled = 2 * size if 4 * size < self.work.n_rows else None
            self.form = self.form._replace(sample_size=doubled)
        miss = min(np.abs(np.log(steps + 1e-3)).sum() / len(steps), 3)
        self.since_renewal += 1 + MISS_WEIGHT * miss
        self.n_iterations += 1
        self._take_affordable_form()

    def _take_affordable_form(self) -> None:
        spent = FEWEST_ITERATIONS + self.n_iterations
        while any(form.cost(self.work) <= spent for form in self.better):
            self.form = self.better.pop(0)
            self.demand()

    def take_best_form(self) -> bool:
        """On all the rows, as after a stall. False if that is in use already."""
        if not self.better and self.form.sample_size is None:
            return False
        self.form, self.better = [self.form, *self.better][-1]._replace(sample_size=None), []
        self.demand()
        return True
