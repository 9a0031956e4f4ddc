"""The time that a solver needs to reach an objective, at the loosest tolerance that gets there."""

from __future__ import annotations

import logging
import multiprocessing
import os
import time
from collections.abc import Callable
from typing import Any

from timing import Row, best_time

Fit = Callable[[float], Any]  # from a tolerance to a result
Entrant = Callable[[], Fit]  # set-up, which is not timed
GAP = 1e-4
TOLERANCES = [10 ** (-half / 2) for half in range(21)]


def _descend(entrant: Entrant, value: Callable[[Any], float], goal: float, pipe: Any) -> None:
    logging.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some peers print from C
    fit = entrant()
    fit(1.0)
    pipe.send(None)
    for tol in TOLERANCES:
        start = time.perf_counter()
        result = fit(tol)
        seconds, reached = time.perf_counter() - start, value(result)
        pipe.send((seconds, reached))
        if reached <= goal:
            if seconds < 1:
                pipe.send((best_time(lambda tol=tol: fit(tol), 0.3)[0], reached))
            return


def climb(
    goal: float, entrant: Entrant, value: Callable[[Any], float], limit: float
) -> list[tuple[float, float]]:
    """Seconds and objective at each tolerance, until `goal` or a fit that takes over `limit`. It
    runs in a child process, as a solver in C cannot be interrupted."""
    context = multiprocessing.get_context("fork")
    inbox, outbox = context.Pipe(duplex=False)
    child = context.Process(target=_descend, args=(entrant, value, goal, outbox))
    child.start()
    outbox.close()
    points, patience = [], limit + 20  # imports and compilation come first
    try:
        while inbox.poll(patience):
            points.append(inbox.recv())
            patience = limit + 1
    except EOFError:
        pass
    child.kill()
    child.join()
    return points[1:]


def time_to(goal: float, entrant: Entrant, value: Callable[[Any], float], limit: float) -> float:
    points = climb(goal, entrant, value, limit)
    return min((seconds for seconds, reached in points if reached <= goal), default=float("inf"))


def race(
    work: str,
    ours: Entrant,
    peers: dict[str, Entrant],
    value: Callable[[Any], float],
    goal: float,
    easy_goal: float | None = None,
) -> Row:
    """Time to within `GAP` of the optimum. `easy_goal` holds where a peer takes under 50 ms."""
    target = value(ours()(1e-6)) * (1 + GAP)
    seconds = time_to(target, ours, value, 600)
    name, best, limit = "none", float("inf"), max(min(20 * seconds, 8), 3 * seconds, 1)
    for peer, entrant in peers.items():
        if (found := time_to(target, entrant, value, min(limit, 1.5 * best))) < best:
            name, best = peer, found
    if best == float("inf"):
        return Row(work, seconds, name, limit, goal, "no peer got there in this time")
    return Row(work, seconds, name, best, easy_goal if easy_goal and best < 0.05 else goal)
