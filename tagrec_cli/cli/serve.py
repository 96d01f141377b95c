"""`tagrec serve`: the HTTP server for a model file."""

import sys
from pathlib import Path

import click

from tagrec_cli.cli.options import add_runtime_options
from tagrec_cli.cli.serving_options import model_argument, validate_model_path
from tagrec_cli.support.errors import INTERRUPTED_EXIT_STATUS, require_extra
lazy from tagrec_cli.support import progress, threads


@click.command()
@model_argument
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="HOST",
    help="The address to listen on.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    metavar="PORT",
    help="The port to listen on; 0 selects a free one.",
)
@add_runtime_options
def serve(model_file: Path, host: str, port: int) -> None:
    """Serve a model file over HTTP, and reload it whenever it is replaced.

    The endpoints are POST /recommend, POST /similar, GET /health and GET /openapi.json. There is
    no authentication, so only your application should be able to reach the server.
    """
    with require_extra("serve", "tagrec serve"):
        from tagrec_cli.serving.http.app import build_app
        from tagrec_cli.serving.http.server import run_server
    validate_model_path(model_file)
    progress.is_enabled = False
    try:
        run_server(build_app(model_file, threads.get_core_count()), host, port)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_STATUS)
