"""An object store by way of another process, for a forked child.

obstore 0.12 starts its threads once, and a fork has none of them: every request would hang, and
the epoll instance that the two share would hand the parent the child's pointers, and crash it.
Objects cross the pipe whole, which suits entries, the only thing that forked children use.
"""

import contextlib
import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from warmstart.errors import cause
from warmstart.store.interface import Item, NotExclusive, StoreError, Transient
from warmstart.store.objects import Objects

_SERVE = (
    "import sys; sys.path[:] = sys.argv[2:]; from warmstart.store.delegate import serve; serve()"
)


class Delegate:
    def __init__(self, url: str) -> None:
        self.location = url
        self._idle: list[subprocess.Popen[bytes]] = []  # one for each operation in progress

    def get(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        yield from self._ask("get", name, start, stop)

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        self._ask("put", name, [*chunks])

    def create(self, name: str, content: bytes) -> bool:
        return bool(self._ask("create", name, content))

    def list(self, folder: str) -> list[Item]:
        return [*self._ask("list", folder)]

    def delete(self, name: str) -> None:
        self._ask("delete", name)

    def is_world_writable(self) -> bool:
        return False

    def identity(self) -> str:
        return ""

    def _ask(self, *request: object) -> Any:
        try:
            process = self._take()
            assert process.stdin
            assert process.stdout
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            kind, answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise Transient(
                f"cannot reach {self.location} after a fork ({cause(error)})"
            ) from error
        self._idle.append(process)
        if kind:
            raise kind(self.location if kind is NotExclusive else answer)
        return answer

    def _take(self) -> subprocess.Popen[bytes]:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        argv = [sys.executable, "-c", _SERVE, self.location, *sys.path]
        pipe = subprocess.PIPE
        return subprocess.Popen(argv, stdin=pipe, stdout=pipe, start_new_session=True)


def serve() -> None:
    """Until its parent has gone."""
    store = Objects(sys.argv[1])
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            operation, *args = pickle.load(sys.stdin.buffer)
            reply: tuple[type[StoreError] | None, object]
            try:
                answer = getattr(store, operation)(*args)
                reply = None, [*answer] if operation == "get" else answer
            except StoreError as error:
                reply = type(error), str(error)
            pickle.dump(reply, sys.stdout.buffer)
            sys.stdout.buffer.flush()
