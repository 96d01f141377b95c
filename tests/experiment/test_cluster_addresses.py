"""The addresses that the documented cluster listens on, and that `--scheduler` accepts."""

import os
import re
import shlex
import socket
import subprocess
import time
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in sorted(DOCS.glob("*.md")))
SCHEDULER_COMMANDS = re.findall(r"^dask (scheduler .+)", MANUAL, re.MULTILINE)
WORKER_COMMANDS = re.findall(r"^dask (worker .+)", MANUAL, re.MULTILINE)
TLS_VARIABLES = dict(re.findall(r"^export (DASK_\w+)=(.+)", MANUAL, re.MULTILINE))
STARTUP_TIMEOUT_SECONDS = 120


def find_free_ports(port_count):
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(port_count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports


def get_process_tree(process):
    root = psutil.Process(process.pid)
    return [root, *root.children(recursive=True)]


def get_listening_hosts(process):
    connections = [
        connection
        for tree_process in get_process_tree(process)
        for connection in tree_process.net_connections()
    ]
    return [
        connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN
    ]


def wait_for_registration(worker, log_path):
    """Wait until `worker` registers: by then, every process has opened all its ports."""
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while "Registered to" not in log_path.read_text():
        assert worker.poll() is None and time.monotonic() < deadline, log_path.read_text()
        time.sleep(0.1)


@pytest.mark.parametrize("protocol", ["tcp", "tls"])
def test_the_documented_cluster_listens_on_loopback_only(protocol, spawn, request, tmp_path):
    command_pairs = zip(SCHEDULER_COMMANDS, WORKER_COMMANDS, strict=True)
    (commands,) = [pair for pair in command_pairs if f"{protocol}://" in pair[1]]
    for command in commands:  # checked first, so that this test never opens a port to the network
        assert "--host 127.0.0.1" in command
        assert "--dashboard-address 127.0.0.1:" in command
    environment = os.environ.copy()
    if protocol == "tls":
        request.getfixturevalue("certificate")
        environment |= TLS_VARIABLES
    ports = dict(zip(["8786", "8787"], find_free_ports(2), strict=True))
    scheduler_arguments, worker_arguments = (
        shlex.split(re.sub("8786|8787", lambda match: str(ports[match[0]]), command))
        for command in commands
    )

    log_path = tmp_path / "cluster.log"
    with log_path.open("a") as log_file:
        options = {
            "module": "dask",
            "env": environment,
            "stdout": log_file,
            "stderr": subprocess.STDOUT,
        }
        scheduler = spawn(*scheduler_arguments, **options)
        worker = spawn(*worker_arguments, **options)
    try:
        wait_for_registration(worker, log_path)
        scheduler_hosts = get_listening_hosts(scheduler)
        worker_hosts = get_listening_hosts(worker)
    finally:
        if worker.poll() is None:
            for tree_process in get_process_tree(worker):  # `spawn` kills only the nanny
                tree_process.kill()

    assert len(scheduler_hosts) >= 2  # the scheduler and its HTTP server
    assert len(worker_hosts) >= 3  # the nanny, the worker and its HTTP server
    for host in scheduler_hosts + worker_hosts:
        assert ip_address(host).is_loopback, host


@pytest.mark.parametrize(
    "address", ["tcp://user:hunter2@127.0.0.1:1", "tls://127.0.0.1:1?token=hunter2"]
)
def test_a_scheduler_address_with_credentials_is_rejected_and_redacted(
    config, tagrec, monkeypatch, address
):
    monkeypatch.setattr(
        "distributed.Client", lambda *arguments, **options: pytest.fail("must not connect")
    )
    message = tagrec("sweep", "--config", config(), "--scheduler", address, status=2).err
    assert "has credentials or a query" in message
    assert "hunter2" not in message
