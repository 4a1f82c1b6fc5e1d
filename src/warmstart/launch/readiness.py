"""Tells when a server is up."""

import contextlib
import http.client
import socket
import ssl
from collections.abc import Iterator
from urllib.parse import urlsplit

import psutil

from warmstart.engines.command import Endpoint

_PATIENCE = 5.0  # for one answer from a busy server


def is_ready(endpoint: Endpoint, pid: int) -> bool:
    """Another server may have that port, so the listener must be `pid` or descend from it."""
    try:
        with connect(endpoint, _PATIENCE) as connection:
            if not _listens(pid, endpoint.socket or connection.port):
                return False
            url = urlsplit(endpoint.url)
            connection.request("GET", (url.path or "/") + (f"?{url.query}" if url.query else ""))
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


def _listens(pid: int, where: str | int) -> bool:
    root = psutil.Process(pid)
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            if isinstance(where, str):
                if any(str(c.laddr) == where for c in process.net_connections("unix")):
                    return True
            elif any(
                c.status == psutil.CONN_LISTEN and c.laddr.port == where
                for c in process.net_connections("tcp")
            ):
                return True
    return False
