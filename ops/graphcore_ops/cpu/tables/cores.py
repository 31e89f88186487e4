"""How many threads this process should use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUPS, _MEMBERSHIPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def default_thread_count() -> int:
    """GRAPHCORE_NUM_THREADS, or else the least of the usable cores, a container's quota and OMP_NUM_THREADS."""
    if setting := os.environ.get("GRAPHCORE_NUM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"GRAPHCORE_NUM_THREADS must be a positive integer, not {setting!r}")
        return int(setting)
    limits = [len(usable_cores()), *_quotas()]
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # it may list nested levels
    if outermost.isdecimal() and int(outermost):
        limits.append(int(outermost))
    return min(limits)


def _quotas() -> Iterator[int]:
    """The CPU quotas of this process's control group and those above it, in whole cores."""
    try:
        memberships = [line.split(":", 2) for line in _MEMBERSHIPS.read_text().splitlines()]
    except OSError:
        return
    for _, controllers, group in memberships:
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # version 1 or 2
        relative = Path(group.lstrip("/"))
        for folder in (relative, *relative.parents):
            with contextlib.suppress(OSError, ValueError):  # no such file, or a quota of "max"
                text = " ".join((_CGROUPS / controllers / folder / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)


# The size of the one thread pool. Each plan is compiled for what it is then.
thread_count = default_thread_count()
