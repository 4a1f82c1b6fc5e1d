"""Puts a server on loopback at a distance, and counts the HTTP requests that it gets."""

import contextlib
import queue
import re
import socket
import socketserver
import threading
import time

_requests_in = re.compile(rb"(?:GET|HEAD|PUT|POST|PATCH|DELETE) /\S* HTTP/1\.1\r\n").findall


@contextlib.contextmanager
def relay(port, round_trip):
    """Yields a server with a `port` of its own, and a list of `requests`. Bytes are only late, so
    it does not limit how many are under way.
    """

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            time.sleep(round_trip)  # TCP's handshake
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                replies = _start(_carry, upstream, self.request, round_trip / 2, [])
                _carry(self.request, upstream, round_trip / 2, server.requests)
                replies.join()

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, block_on_close, request_queue_size = True, False, 256

    with Server(("127.0.0.1", 0), Handler) as server:
        server.port, server.requests = server.server_address[1], []
        _start(server.serve_forever)
        try:
            yield server
        finally:
            server.shutdown()


def _carry(source, target, delay, requests):
    def deliver():
        with contextlib.suppress(OSError):
            for due, chunk in iter(under_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)

    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    under_way = queue.SimpleQueue()
    delivery = _start(deliver)
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 20):
            requests += _requests_in(chunk)
            under_way.put((time.monotonic() + delay, chunk))
    under_way.put(None)
    delivery.join()


def _start(function, *args):
    (thread := threading.Thread(target=function, args=args, daemon=True)).start()
    return thread
