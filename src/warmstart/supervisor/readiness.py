"""Tells when a server is up."""

import contextlib
import http.client
import select
import socket
import ssl
from collections.abc import Iterator
from urllib.parse import urlsplit

import psutil

from warmstart.engines.command import Endpoint

# For one answer from a busy server, and from one that may be waiting for the supervisor.
_PATIENCE, _BUSY_PATIENCE = 5.0, 1.0


def is_ready(endpoint: Endpoint, pid: int, *, or_busy: bool = False) -> bool:
    """Another server may have that port, so the listener must be `pid` or descend from it.

    A server with one thread cannot answer while it serves a request. With `or_busy` it counts as up
    if it has accepted someone else's connection, and leaves this one waiting.
    """
    try:
        with connect(endpoint, _PATIENCE) as connection:
            if not (before := _peers(pid, endpoint.socket or connection.port)):
                return False
            url = urlsplit(endpoint.url)
            connection.request("GET", (url.path or "/") + (f"?{url.query}" if url.query else ""))
            if or_busy and not select.select([connection.sock], [], [], _BUSY_PATIENCE)[0]:
                served = _peers(pid, endpoint.socket or connection.port) - {None}
                own = {each.laddr for each in psutil.Process().net_connections("tcp")}
                if served and served <= before and not served & own:
                    return True
            connection.sock.settimeout(_PATIENCE)
            return connection.getresponse().status == 200
    except (OSError, ValueError, http.client.HTTPException, psutil.Error):
        return False


@contextlib.contextmanager
def connect(endpoint: Endpoint, timeout: float) -> Iterator[http.client.HTTPConnection]:
    """Straight to the command's own server: through no proxy, and trusting its certificate."""
    url = urlsplit(endpoint.url)
    port = url.port or (443 if url.scheme == "https" else 80)
    with contextlib.closing(
        http.client.HTTPConnection(url.hostname or "", port, timeout)
    ) as client:
        if endpoint.socket:
            client.sock = socket.socket(socket.AF_UNIX)
            client.sock.settimeout(timeout)
            client.sock.connect(endpoint.socket)
        else:
            client.connect()
        if url.scheme == "https":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            client.sock = context.wrap_socket(client.sock)
        yield client


def _peers(pid: int, where: str | int) -> set[object]:
    """Of the command's sockets at that path or port. A listener's is None."""
    root, peers = psutil.Process(pid), set[object]()
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            for each in process.net_connections("unix" if isinstance(where, str) else "tcp"):
                if getattr(each.laddr, "port", each.laddr) == where:
                    peers.add(each.raddr or None)
    return peers
