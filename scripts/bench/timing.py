"""Time and memory measurements for functions and child processes.

This module imports no numerical library, so a script can read `SINGLE_THREAD_ENVIRONMENT` first.
"""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

# These libraries read their thread counts when they are imported.
SINGLE_THREAD_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "TQDM_DISABLE": "1",
}
TAGREC_COMMAND = (sys.executable, "-m", "tagrec_cli")
KILOBYTES_PER_GIGABYTE = 1024**2
MIN_TOTAL_SECONDS = 0.3


def measure_time[T](
    function: Callable[..., T], *arguments: Any, clock: Callable[[], float] = time.process_time
) -> tuple[float, T]:
    """Call `function`, and return its seconds on `clock` (CPU time by default) and its result."""
    start = clock()
    result = function(*arguments)
    return clock() - start, result


def measure_mean_time[T](function: Callable[[], T]) -> tuple[float, T]:
    """Call `function` until `MIN_TOTAL_SECONDS` of CPU time have passed.

    Return the mean CPU seconds per call and the last result.
    """
    start = time.process_time()
    result = function()
    call_count = 1
    while time.process_time() - start < MIN_TOTAL_SECONDS:
        result = function()
        call_count += 1
    return (time.process_time() - start) / call_count, result


def get_child_cpu_time() -> float:
    """Return the total CPU seconds of the child processes that have exited."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_command_time(*command: str | Path) -> tuple[float, str]:
    """Run `command`, and return its CPU seconds and its standard output."""
    return measure_time(
        lambda: subprocess.run(command, check=True, capture_output=True, text=True).stdout,
        clock=get_child_cpu_time,
    )


def measure_tagrec_time(
    working_directory: Path, data_directory: Path, *arguments: str | Path
) -> tuple[float, str]:
    """Run `tagrec` with `arguments` on one core, and return its CPU seconds and standard output."""
    prefix = ("env", "-C", working_directory, f"TAGREC_DATA_DIR={data_directory}")
    return measure_command_time(*prefix, *TAGREC_COMMAND, *arguments, "--jobs", "1")


def create_worker() -> ProcessPoolExecutor:
    """Create a pool of one spawned process, which shares no memory with this one."""
    return ProcessPoolExecutor(1, get_context("spawn"))


def run_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """Call `function` in a new process, and return its result and that process's peak gigabytes.

    The memory that `function` allocates then counts toward no other measurement.
    """
    with create_worker() as worker:
        result = worker.submit(function, *arguments).result()
        usage = worker.submit(resource.getrusage, resource.RUSAGE_SELF).result()
    return result, usage.ru_maxrss / KILOBYTES_PER_GIGABYTE
