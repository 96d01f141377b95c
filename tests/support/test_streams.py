"""Standard streams that are full or closed, tested in subprocesses."""

import os
import resource
from pathlib import Path

import pytest


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_partial_write_to_stdout_is_an_error(spawn, unbuffered):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"}
    with Path("out.txt").open("w") as file:
        process = spawn("info", stdout=file, env=environment, preexec_fn=limit_file_size)
    assert process.communicate()[1] == "Error: Cannot write to standard output: File too large.\n"
    assert process.returncode == 1


def test_closed_stdout_is_an_error(spawn):
    process = spawn("info", stdout=None, preexec_fn=lambda: os.close(1))
    assert process.communicate()[1] == "Error: Cannot write to standard output: it is closed.\n"
    assert process.returncode == 1


def test_messages_do_not_go_to_stdout_if_stderr_is_closed(spawn, config):
    process = spawn(
        "train", "--config", config(models=["pop"]), stderr=None, preexec_fn=lambda: os.close(2)
    )
    assert [line.split()[0] for line in process.communicate()[0].splitlines()] == ["model", "pop"]
