"""The number of CPU cores that this process may use."""

import math
import os
from functools import cache
from pathlib import Path

CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


@cache
def count_available_cores() -> int:
    """Return the number of cores within the process's CPU affinity and its container's quota."""
    core_count = os.process_cpu_count() or 1
    return min(core_count, _read_cpu_quota() or core_count)


def _read_cpu_quota() -> int | None:
    """Return the cgroup CPU quota in cores, rounded up, or None if there is no quota."""
    # cgroup v2 has the quota and its period in one file, and v1 in two.
    for file_names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            text = " ".join((CGROUP_DIRECTORY / name).read_text() for name in file_names)
            quota, period = map(int, text.split())
        except OSError, ValueError:  # this cgroup version is absent, or the quota is "max"
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None
