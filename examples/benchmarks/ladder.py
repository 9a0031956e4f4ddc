"""The time that a solver needs to reach an objective, at the loosest tolerance that gets there."""

from __future__ import annotations

import logging
import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from timing import Row, best_time

Fit = Callable[[float], Any]  # from a tolerance to a result
Entrant = Callable[[], Fit]  # set-up, which is not timed
GAP = 1e-4
TOLERANCES = [10 ** (-half / 2) for half in range(21)]
REPEATS = 20  # of the fit that reaches the target; the fastest counts
JITTER = 0.05  # seconds over the limit that one fit may lose to the machine


def _descend(
    entrant: Entrant,
    value: Callable[[Any], float],
    target: float,
    limit: float,
    tolerances: Sequence[float],
    pipe: Any,
) -> None:
    logging.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some peers print from C
    fit = entrant()
    fit(1.0)
    pipe.send(None)
    for tol in tolerances:
        start = time.perf_counter()
        result = fit(tol)
        seconds, reached = time.perf_counter() - start, value(result)
        pipe.send((seconds, reached))
        if reached <= target:
            if seconds < 1:
                pipe.send((best_time(lambda tol=tol: fit(tol), 0.3, REPEATS)[0], reached))
            return
        if seconds > limit + JITTER:  # a tighter tolerance would take longer still
            return


def climb(
    target: float,
    entrant: Entrant,
    value: Callable[[Any], float],
    limit: float,
    tolerances: Sequence[float] = TOLERANCES,
) -> list[tuple[float, float]]:
    """Seconds and objective at each tolerance, until `target` or a fit that takes over `limit`. It
    runs in a child process, as a solver in C cannot be interrupted."""
    context = multiprocessing.get_context("fork")
    inbox, outbox = context.Pipe(duplex=False)
    child = context.Process(
        target=_descend, args=(entrant, value, target, limit, tolerances, outbox)
    )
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


def time_to(target: float, *arguments: Any) -> float:
    """The shortest fit of `climb` that reaches `target`."""
    points = climb(target, *arguments)
    return min((seconds for seconds, reached in points if reached <= target), default=float("inf"))


def race(
    work: str,
    ours: Entrant,
    peers: dict[str, Entrant],
    value: Callable[[Any], float],
    *,
    our_tolerances: Sequence[float] = TOLERANCES,
    lead: float = 20,
) -> Row:
    """Time to within `GAP` of the optimum. A peer is given up at `lead` times our time, or at 3
    times where that is over 8 seconds."""
    target = value(ours()(1e-6)) * (1 + GAP)
    seconds = time_to(target, ours, value, 600, our_tolerances)
    if not peers:
        return Row(work, seconds, "none", float("nan"), "no peer is installed")
    limit = max(min(lead * seconds, 8), 3 * seconds) if seconds < float("inf") else 8
    name, best = "none", float("inf")
    for peer, entrant in peers.items():
        if (found := time_to(target, entrant, value, min(limit, 1.5 * best))) < best:
            name, best = peer, found
    if best == float("inf"):
        return Row(work, seconds, name, limit, "no peer got there in this time")
    return Row(work, seconds, name, best)
