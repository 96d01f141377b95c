"""Measure `tagrec serve` on loopback: throughput, memory, and errors while its model is replaced.

The server runs in its own process, with one extra endpoint that does nothing. Passes over the two
endpoints alternate, so other load on the machine affects both alike. Every response is checked.
"""

import asyncio
import itertools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click
import psutil
import uvloop
from inputs import REFERENCE_DIMENSIONS, generate_tables
from pydantic_core import to_json
from timing import SINGLE_THREAD_ENVIRONMENT

import tagrec_cli
from tagrec_cli.support.text_tables import format_markdown_table

REQUESTS_PER_PASS = 10_000
USER_COUNT = 2000  # whose requests are sent in turn
SWAP_COUNT = 10
BYTES_PER_MEGABYTE = 2**20
SERVER_CODE = """
import sys
from starlette.responses import Response
from starlette.routing import Route
from tagrec_cli import create_app
from tagrec_cli.serving.http.server import run_server
from tagrec_cli.support.messages import log_to_stderr

async def do_nothing(request):
    return Response()

app = create_app(sys.argv[1], jobs=1)
app.routes.insert(0, Route("/empty", do_nothing, methods=["POST"]))
with log_to_stderr():
    run_server(app, "127.0.0.1", 0)
"""

type Exchange = tuple[bytes, set[bytes]]
"""An HTTP request, and the response bodies that are correct for it."""


@dataclass(frozen=True)
class Target:
    """The server's process and port, and the number of concurrent connections to it."""

    process: psutil.Process
    port: int
    connection_count: int


@dataclass(frozen=True)
class Pass:
    """The measurements of one pass over an endpoint."""

    requests_per_second: float
    server_microseconds: float  # of CPU time, per request
    error_count: int
    megabytes: float  # resident in the server after the pass


class Connection(asyncio.Protocol):
    """Sends the shared `exchanges` one at a time. The result of `done` is its number of errors."""

    def __init__(self, exchanges: Iterator[Exchange], done: asyncio.Future[int]) -> None:
        self.exchanges = exchanges
        self.done = done
        self.error_count = 0

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.send_request()

    def send_request(self) -> None:
        """Send the next request, or close the connection if there is none."""
        self.buffer = b""
        request, self.expected_bodies = next(self.exchanges, (None, set()))
        if request is None:
            self.done.set_result(self.error_count)
            self.transport.close()
        else:
            self.transport.write(request)

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        head, separator, body = self.buffer.partition(b"\r\n\r\n")
        if separator and len(body) >= int(head.partition(b"content-length: ")[2].split()[0]):
            self.error_count += not (head[9:12] == b"200" and body in self.expected_bodies)
            self.send_request()

    def connection_lost(self, error: Exception | None) -> None:
        if not self.done.done():
            self.done.set_result(self.error_count + 1)


def run_pass(server: Target, exchanges: list[Exchange]) -> Pass:
    """Send `REQUESTS_PER_PASS` of `exchanges` over concurrent connections."""
    pending = itertools.islice(itertools.cycle(exchanges), REQUESTS_PER_PASS)

    async def run_connection() -> int:
        loop = asyncio.get_running_loop()
        done = loop.create_future()
        await loop.create_connection(lambda: Connection(pending, done), "127.0.0.1", server.port)
        return await done

    async def run_connections() -> int:
        connections = [run_connection() for _ in range(server.connection_count)]
        return sum(await asyncio.gather(*connections))

    start_cpu_seconds = sum(server.process.cpu_times()[:2])
    start = time.perf_counter()
    error_count = uvloop.run(run_connections())
    return Pass(
        REQUESTS_PER_PASS / (time.perf_counter() - start),
        (sum(server.process.cpu_times()[:2]) - start_cpu_seconds) / REQUESTS_PER_PASS * 1e6,
        error_count,
        server.process.memory_info().rss / BYTES_PER_MEGABYTE,
    )


def build_request(path: str, user: str) -> bytes:
    body = json.dumps({"user": user, "n": 10})
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def build_response_body(model: tagrec_cli.Recommender, user: str) -> bytes:
    items, scores = model.top(user)
    return to_json({"items": items, "scores": scores})


def get_reload_count(port: int) -> int:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/health") as response:
        return json.load(response)["reload_count"]


def report_throughput(
    server: Target, exchanges: dict[str, list[Exchange]], pass_count: int
) -> None:
    """Alternate between the endpoints of `exchanges`, and print their medians and the memory."""
    passes: dict[str, list[Pass]] = {path: [] for path in exchanges}
    for _, path in itertools.product(range(pass_count), exchanges):
        passes[path].append(run_pass(server, exchanges[path]))
    header = ["Endpoint", "Requests per second", "Server CPU microseconds per request", "Errors"]
    rows = []
    for path, results in passes.items():
        rate = statistics.median(result.requests_per_second for result in results)
        microseconds = statistics.median(result.server_microseconds for result in results)
        error_count = sum(result.error_count for result in results)
        rows.append([path, f"{rate:,.0f}", f"{microseconds:.0f}", str(error_count)])
    print(format_markdown_table(header, rows))
    ratio = statistics.median(
        result.requests_per_second / empty.requests_per_second
        for result, empty in zip(passes["/recommend"], passes["/empty"], strict=True)
    )
    print(f"Median throughput of /recommend, relative to /empty: {ratio:.2f}")
    first, last = (passes["/recommend"][index].megabytes for index in (0, -1))
    print(
        f"Server memory: {first:.1f} MB after {REQUESTS_PER_PASS:,} recommendations, and "
        f"{last:.1f} MB after {pass_count * REQUESTS_PER_PASS:,}"
    )


def report_swaps(
    server: Target, exchanges: list[Exchange], served: Path, models: list[Path]
) -> None:
    """Replace the file `served` by each of `models` in turn, under load."""
    passes = []
    for swap_index in range(1, SWAP_COUNT + 1):
        copy = shutil.copy(models[swap_index % len(models)], served.with_suffix(".partial"))
        Path(copy).replace(served)
        while get_reload_count(server.port) < swap_index:
            passes.append(run_pass(server, exchanges))
    megabytes = [result.megabytes for result in passes]
    print(
        f"{SWAP_COUNT} swaps during {len(passes) * REQUESTS_PER_PASS:,} requests: "
        f"{sum(result.error_count for result in passes)} errors; server memory from "
        f"{min(megabytes):.0f} to {max(megabytes):.0f} MB, and {megabytes[-1]:.0f} MB at the end"
    )


@click.command(help=__doc__)
@click.option("--model", "key", default="wrmf", show_default=True)
@click.option("--requests", "request_count", default=200_000, show_default=True)
@click.option("--connections", "connection_count", default=16, show_default=True)
def main(key: str, request_count: int, connection_count: int) -> None:
    interactions, _ = generate_tables(*REFERENCE_DIMENSIONS)
    models = [tagrec_cli.fit(key, interactions, seed=seed, jobs=1) for seed in range(2)]
    users = models[0].model.catalog.users[:USER_COUNT]
    exchanges = {
        "/empty": [(build_request("/empty", user), {b""}) for user in users],
        "/recommend": [
            (
                build_request("/recommend", user),
                {build_response_body(model, user) for model in models},
            )
            for user in users
        ],
    }
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.npz") for index in range(len(models))]
        for model, path in zip(models, paths, strict=True):
            model.save(path)
        served = Path(shutil.copy(paths[0], Path(directory, "served.npz")))
        command = [sys.executable, "-c", SERVER_CODE, served]
        environment = os.environ | SINGLE_THREAD_ENVIRONMENT
        with psutil.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
            try:
                port = int(re.findall(r"http://.*:(\d+)", process.stderr.readline())[0])
                server = Target(process, port, connection_count)
                report_throughput(server, exchanges, -(-request_count // REQUESTS_PER_PASS))
                report_swaps(server, exchanges["/recommend"], served, paths)
            finally:
                process.terminate()


if __name__ == "__main__":
    main()
