"""The Python API for serving a model file over HTTP. It needs the extra `serve`."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from tagrec_cli.support.errors import require_extra


def serve(
    path: str | Path, host: str = "127.0.0.1", port: int = 8000, jobs: int | None = None
) -> None:
    """Serve the model file at `path` like `tagrec serve`, until the process is interrupted."""
    with require_extra("serve", "serve"):
        from tagrec_cli.serving.http.server import run_server
    run_server(create_app(path, jobs), host, port)


def create_app(path: str | Path, jobs: int | None = None) -> Callable[..., Awaitable[None]]:
    """Return the ASGI application of `tagrec serve`, for a server of your choice.

    The application reloads the model file at `path` only if the server runs its lifespan.
    """
    with require_extra("serve", "create_app"):
        from tagrec_cli.serving.http.app import build_app
    return build_app(Path(path), jobs)
