"""The core budget: native thread limits, forking and CPU quotas."""

import os
import subprocess
import sys

import pytest

from tagrec_cli.support import cpus

# OpenMP, which scikit-learn loads, has a per-thread limit, as MKL has.
THREAD_LIMIT_SCRIPT = """
import threading, sklearn.cluster, threadpoolctl
from tagrec_cli.support import threads

def get_thread_limit():
    return max(info["num_threads"] for info in threadpoolctl.threadpool_info())

def get_limit_in_task(_):
    barrier.wait()  # ensures that the two tasks run on different threads
    return get_thread_limit()

barrier = threading.Barrier(2)
with threads.limit_cores(2):
    print(*threads.run_parallel(get_limit_in_task, range(2)))
print(get_thread_limit())
"""
FORK_SCRIPT = """
import os, signal, threading, time
from tagrec_cli.support import threads

def create_controller_slowly():
    budget_is_opening.set()
    time.sleep(0.2)
    return controller_class()

def compute_sum():
    with threads.limit_cores(2):
        return sum(threads.run_parallel(abs, range(4)))

budget_is_opening = threading.Event()
controller_class = threads.ThreadpoolController
threads.ThreadpoolController = create_controller_slowly
threading.Thread(target=compute_sum).start()
budget_is_opening.wait()
if not os.fork():
    signal.alarm(30)
    os._exit(compute_sum())
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def run_script(script, **environment):
    """Run `script` in a new Python process, and return its output split at whitespace."""
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, text=True, env=os.environ | environment).split()


def test_per_thread_limits_apply_to_every_thread():
    assert run_script(THREAD_LIMIT_SCRIPT, OMP_NUM_THREADS="64") == ["1", "1", "64"]


def test_a_child_forked_while_another_thread_opens_a_budget_does_not_deadlock():
    assert run_script(FORK_SCRIPT) == ["6"]


@pytest.mark.parametrize(
    ("cgroup_files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "2500000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_the_core_count_respects_affinity_and_quota(tmp_path, monkeypatch, cgroup_files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in cgroup_files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cpus, "CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    assert cpus.count_available_cores.__wrapped__() == expected
