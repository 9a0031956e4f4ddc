"""A fitted linear model and its data, read again into the problems that it solves."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._data.samples import Samples, Shards
from .._input.targets import read_weights
from .._linear.problem import Problem
from .._linear.thresholds import TwoClassForm
from .._linear.training import LinearTask, parts_of
from .._task.label_weights import LabelWeighted, one_label
from .._typing import Array
from .ordered import ThresholdRows, on_stacked
from .rows import BlockRows, Observations, Rows, attach


@dataclass(frozen=True)
class Fit:
    """One block of outputs at its fitted `params`. The `problem` says what was minimised, and `sum`
    reaches the rows."""

    problem: Problem
    outputs: Array
    params: Array
    unit: Array  # of each output's scores
    height: float  # the loss's unit
    shards: Shards[Rows]
    index: int

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        """Of `function(block_rows, *args)` over the partitions."""
        return self.shards.sum(Rows.on_block, self.index, function, *args)

    def objective(self, params: Array) -> float:
        return float(
            self.sum(BlockRows.loss_at, params)[0] + self.problem.penalty.value(params).sum()
        )


def read_task(model: Any, X: Any, y: Any, weights: Any, offset: Any) -> LinearTask:
    """The task of a warm start, which checks the data against the model. That stays as it is."""
    reader, offset = copy(model), model._offset_or_refuse(offset)
    same_objective = {"warm_start": True, "early_stopping": False, "solver": "auto"}
    vars(reader).update(same_objective, loss=model.loss_, random_state=0)
    try:
        task = reader._read_task(X, y, weights, offset=offset)[0]
        task.start.layers((task.data.shape[1], task.n_outputs))
    except ValueError as error:
        raise ValueError(
            f"Standard errors need the data that the model was fitted on. With these: {error}"
        ) from error
    # As for SGD, columns that depend on others stay in, so that all of them can be marked.
    return replace(reader._linear_task(task, model.alpha_), solver="sgd")


def read_observations(n_rows: int, copies: Any, groups: Any) -> Observations:
    copies = None if copies is None else read_weights(copies, n_rows)
    if groups is None:
        return Observations(copies)
    import pandas as pd

    labels = np.asarray(groups, object if isinstance(groups, list | tuple) else None)
    if labels.shape != (n_rows,):
        raise ValueError(
            f"groups has shape {labels.shape}; expected ({n_rows},), one for each row."
        )
    codes = pd.factorize(labels)[0]
    if (codes < 0).any():
        raise ValueError(f"groups is missing in row {codes.argmin()}. Give every row a group.")
    return Observations(copies, codes)


def fits_of(task: LinearTask, observations: Observations) -> list[Fit]:
    if task.ordered:
        return [_ordered_fit(task, observations)]
    weighted, k = task.calculus, task.n_outputs
    plain = weighted.plain if isinstance(weighted, LabelWeighted) else weighted
    parts = parts_of(replace(task, calculus=plain))
    blocks = [
        (replace(problem, n_outputs=len(own)), own)
        for outputs, problem in parts
        for own in outputs.reshape(problem.n_blocks, -1)
    ]
    model, makers = parts[0].problem.model, []
    for problem, own in blocks:
        select: Any = partial(Samples.with_outputs, chosen=own) if len(own) < k else copy
        if isinstance(weighted, LabelWeighted):
            select = partial(one_label, calculus=weighted, own=slice(own[0], own[0] + 1))
        makers.append(partial(BlockRows, problem.calculus, len(own), model, select))
    shards = attach(task.data, observations, partial(Rows, model, makers))
    assert task.start
    params = model.load(task.units.standardised(task.start.fitted))
    units = np.broadcast_to(task.units.target_scale, k)
    heights = np.broadcast_to(task.units.loss_scale, k)
    return [
        Fit(problem, own, params[own], units[own], float(heights[own[0]]), shards, index)
        for index, (problem, own) in enumerate(blocks)
    ]


def _ordered_fit(task: LinearTask, observations: Observations) -> Fit:
    form = TwoClassForm(task)
    two_class = form.narrow_task(task)
    ((outputs, problem),) = parts_of(two_class)
    rows = partial(ThresholdRows, form.count, problem.calculus, 1, problem.model, copy)
    make = partial(on_stacked, partial(Rows, problem.model, [rows]), form.codes)
    params, height = problem.model.load(two_class.start.fitted), form.count * task.units.loss_scale
    shards = attach(task.data, observations, make)
    return Fit(problem, outputs, params, np.ones(1), float(height), shards, 0)
