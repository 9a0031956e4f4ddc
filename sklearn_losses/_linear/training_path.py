"""The training of a linear model at several strengths of its penalty, on one design."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from .._task.task import Trained
from .auto import plan
from .finishing import FEW_COLUMNS
from .path import Method, solve_path
from .run import Run
from .thresholds import TwoClassForm
from .training import MAX_ITER, TOL, LinearTask, parts_of, resources_for, trained_by


class Solved(NamedTuple):
    """One task's result, and the finished runs behind it, in the order of their outputs.

    Where most columns are empty, the runs know only the others.
    """

    trained: Trained
    runs: list[Run]
    method: Method


def train_path(tasks: Sequence[LinearTask], warm: bool) -> Iterator[Solved]:
    """The tasks are convex, and differ only in their penalties, which weaken but stay above zero.

    Unless `warm`, each ends where it would from zero.
    """
    task = tasks[-1]
    if columns := task.used_columns():
        for solved in train_path([each.on(columns) for each in tasks], warm):
            yield solved._replace(trained=columns.widen_result(solved.trained))
        return
    if task.ordered:
        form = TwoClassForm(task)
        for solved in train_path([form.narrow_task(each) for each in tasks], warm):
            yield solved._replace(trained=form.widen_result(solved.trained))
        return
    tol = TOL if task.tol is None else task.tol
    stages = partial(plan, solver=task.solver, tol=tol, seed=task.seed, follows_start=False)
    method = Method(stages, tol, task.max_iter or MAX_ITER, finishes=task.tol is None)
    # Finished to many digits, the fit of a smooth loss to a table does not show its start.
    warm |= method.finishes and not task.calculus.kinked and task.data.shape[1] <= FEW_COLUMNS
    weakest = parts_of(task)
    all_parts = [*(parts_of(each, weakest[0].problem) for each in tasks[:-1]), weakest]
    paths = [solve_path([part.problem for part in same], method, warm) for same in zip(*all_parts)]
    for task, parts in zip(tasks, all_parts):
        with resources_for(task):
            runs = [next(path) for path in paths]
            trained = trained_by(task, parts, runs)
        yield Solved(trained, runs, method)
