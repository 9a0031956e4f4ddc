"""The interior-point method stays inside, and converges with the textbook's steps alone too."""

import numpy as np
import pytest

from sklearn_losses._linear.solvers.second_order import interior_point
from sklearn_losses._linear.stages import stage

from ...problems import PENALTIES, Case, data_for

LOSSES = ["hinge", "huber", "multiclass_hinge"]


@pytest.mark.parametrize("loss", LOSSES)
def test_long_steps_keep_every_slack_and_multiplier_positive(loss):
    problem = Case.of(loss, *data_for(loss, 300), l1_ratio=0.5, **PENALTIES["bounds"]).problem
    solver = interior_point.InteriorPoint(problem, np.zeros(problem.shape))
    for _ in range(8):
        solver.step(np.zeros(1))
        assert all(min(term.slacks.min(), term.multipliers.min()) > 0 for term in solver.terms)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_textbooks_steps_reach_the_optimum(loss, monkeypatch):
    monkeypatch.setattr(interior_point, "LONG_STEPS", 0)
    case = Case.of(loss, *data_for(loss), **PENALTIES["l1"])
    case.assert_solved_by(stage("interior-point", case.problem), 20)
