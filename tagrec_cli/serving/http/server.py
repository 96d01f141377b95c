"""Running the application on uvicorn."""

import ipaddress
import socket

import uvicorn
from starlette.types import ASGIApp

from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import log

SHUTDOWN_TIMEOUT_SECONDS = 10  # for the requests in progress


def run_server(app: ASGIApp, host: str, port: int) -> None:
    """Serve `app` until SIGINT or SIGTERM. The `port` 0 selects a free one."""
    config = uvicorn.Config(
        app,
        lifespan="on",
        ws="none",
        log_level="error",  # a client could otherwise cause a log line with each request
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            log.warning(f"The server has no authentication, and the host {host} is not loopback.")
        url_host = f"[{address}]" if listener.family == socket.AF_INET6 else address
        log.info(f"Serving on http://{url_host}:{port}")
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    """Return a listening socket. If uvicorn opened it, a failure would exit the process."""
    if not host:  # which would mean every interface, as from an unset shell variable
        raise InputError("host (--host) is empty. Specify an address, such as 127.0.0.1.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on host {host}, port {port}: {error}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # connections inherit it
    return listener
