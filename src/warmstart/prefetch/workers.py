"""The processes that do the fetching.

A thread of the supervisor's would not do: one that waits for a hung mount can keep it from exiting.
"""

import json
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

from warmstart import debug
from warmstart.prefetch import reader


class Workers:
    """Each ends with its input, and so also if the supervisor is killed."""

    def __init__(self) -> None:
        self._inputs: set[socket.socket] = set()
        self._lock = threading.Lock()
        self._is_over = False

    def read(self, pieces: Sequence[reader.Piece], *, at_once: int) -> None:
        """Into the page cache."""
        self.run([sys.executable, "-I", "-S", reader.__file__], None, [at_once, pieces])

    def run(self, argv: Sequence[str], environ: Mapping[str, str] | None, orders: object) -> None:
        """Until it ends. It shares no stream with the command, and gets none of its signals."""
        null = subprocess.DEVNULL
        with self._lock:
            if self._is_over:
                return
            ours, theirs = socket.socketpair()
            self._inputs.add(ours)
        try:
            with theirs:
                process = subprocess.Popen(
                    argv,
                    env=environ,
                    stdin=theirs.fileno(),
                    stdout=null,
                    stderr=null,
                    start_new_session=True,
                )
            try:
                ours.sendall(json.dumps(orders).encode() + b"\n", socket.MSG_NOSIGNAL)
            finally:
                debug.log("a worker ended with status", process.wait())
        finally:
            with self._lock, ours:
                self._inputs.remove(ours)

    def dismiss(self) -> None:
        with self._lock:
            self._is_over = True
            for each in self._inputs:
                each.shutdown(socket.SHUT_WR)
