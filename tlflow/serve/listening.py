"""The socket, and the server's life on it."""

from __future__ import annotations

import ipaddress
import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from tlflow.base.errors import TlflowError
from tlflow.base.signals import catching_stops


def bound_socket(host: str, port: int) -> socket.socket:
    try:
        family, _, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, socket.SOCK_STREAM, protocol)  # asyncio turns Nagle off only if TCP is named
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise TlflowError(f"cannot listen on {host}, port {port}: {cause}", notes=["set --host or --port"]) from None
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def serve_until_stopped(app: ASGIApp, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """A signal closes the socket, and then the requests in flight are finished."""
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_level="warning", server_header=False))
    # Uvicorn takes SIGINT and SIGTERM over while it runs, and hands them on to this at its end.
    with catching_stops(lambda _: setattr(server, "should_exit", True)):
        listener.listen()
        on_ready()
        server.run([listener])
