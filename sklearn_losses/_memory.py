"""Refusing a request that cannot fit in memory, before the system kills the process for it."""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class TooLargeError(MemoryError, ValueError):
    """A request that cannot fit in memory."""


def _cgroup_limit_files() -> Iterator[Path]:
    """The files that may limit this process's control group, and each group above it.

    Containers, Slurm and systemd all limit memory so. A line is "number:controllers:path", with no
    controllers under cgroup v2. A container may see the host's path, with its own group as root.
    """
    lines: list[str] = []
    with suppress(OSError):  # not Linux
        lines = os.fsdecode(OWN_CGROUPS.read_bytes()).splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        group = PurePosixPath(path.lstrip("/"))
        for folder in group, *group.parents:
            if not controllers:
                yield CGROUP_ROOT / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield CGROUP_ROOT / "memory" / folder / "memory.limit_in_bytes"


def _memory_ceiling() -> float:
    """The machine's memory, or its control group's limit if that is less.

    A system may grant more than either, and then kill the process that uses it.
    """
    ceiling = math.inf
    with suppress(AttributeError, OSError, ValueError):  # Windows has no sysconf
        ceiling = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for file in _cgroup_limit_files():
        with suppress(OSError, ValueError):  # no such file, or a limit of "max"
            ceiling = min(ceiling, int(file.read_text()))
    return ceiling


def require_memory(n_bytes: float, purpose: str, remedy: str) -> None:
    """Refuse at once if the process cannot have `n_bytes`. No page is touched."""
    if n_bytes < 2**27:
        return
    if n_bytes < _memory_ceiling():
        with suppress(OSError, OverflowError):
            # Private, as an array's memory is: a limit on data does not count shared pages.
            mmap.mmap(-1, int(n_bytes), access=mmap.ACCESS_COPY).close()
            return
    raise TooLargeError(
        f"{purpose} would need {n_bytes / 1e9:,.1f} GB of memory, which this process cannot get. "
        f"{remedy}"
    )
