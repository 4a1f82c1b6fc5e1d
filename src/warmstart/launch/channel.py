"""The supervisor's end of the channel from the probe. `probe/supervisor.py` has the protocol."""

import contextlib
import json
import socket
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec

from warmstart.probe.supervisor import address


class Event(msgspec.Struct):
    event: str
    compiler: str = ""
    what: str = ""
    kind: str = ""
    reason: str = ""
    version: str | None = None
    attempt: int = 0
    revision: str = ""
    folder: str = ""
    key: str = ""
    value: str = ""
    expire: float | None = None


# Sends the reply, and returns when the event is over: True, or False if its process was killed.
# An event that needs no answer gets none: its connection closes.
Reply = Callable[[object], bool]


class Channel:
    def __init__(self, path: Path, handle: Callable[[Event, Reply], None]) -> None:
        self.path = path
        self._handle = handle
        self._listener = socket.socket(socket.AF_UNIX)
        with address(str(path)) as short:
            self._listener.bind(short)
        self._listener.listen(socket.SOMAXCONN)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as lines:

            def reply(answer: object) -> bool:
                try:
                    connection.sendall(json.dumps(answer).encode() + b"\n")
                    return bool(lines.readline())
                except OSError:
                    return False

            try:
                # Through json, which unlike msgspec carries the surrogates of a non-UTF-8 path.
                event = msgspec.convert(json.loads(lines.readline()), Event)
            except (OSError, ValueError):
                return  # killed before it could say anything
            self._handle(event, reply)
