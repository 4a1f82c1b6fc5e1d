"""A back end in another process, for two cases in which it cannot be in this one.

A thread whose request a FUSE daemon has taken cannot be killed until the daemon answers, and until
then its process cannot exit.

obstore 0.12 starts its threads once, and a fork has none of them: every request would hang, and
the epoll instance that the two share would hand the parent the child's pointers, and crash it.

Each operation has a socket of its own, and a thread at the other end. An object crosses it as
chunks and then None, so one that is cut short is never taken for whole.
"""

import contextlib
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import IO, Any

from warmstart.errors import cause
from warmstart.store.interface import Item, Store, StoreError, Transient

_SERVE = (
    "import sys; sys.path[:] = sys.argv[1:]; from warmstart.store.delegate import serve; serve()"
)


class Delegate(Store):
    def __init__(self, backend: Store) -> None:
        """The back end must not have been used yet. Its process starts when it first is."""
        self.location, self.abilities = backend.location, backend.abilities
        self._backend = pickle.dumps(backend)
        self._process: subprocess.Popen[bytes] | None = None
        self._door: socket.socket | None = None
        self._lock = threading.Lock()

    def get(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        with self._operation("get", name, start, stop) as link:
            yield from link.chunks()

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        with self._operation("put", name) as link:
            with contextlib.suppress(_Gone):  # its answer says why it stopped reading
                link.send_all(chunks)
            link.receive()

    def create(self, name: str, content: bytes) -> bool:
        return bool(self._ask("create", name, content))

    def list(self, folder: str) -> list[Item]:
        return [*self._ask("list", folder)]

    def delete(self, name: str) -> None:
        self._ask("delete", name)

    def is_world_writable(self) -> bool:
        return bool(self._ask("is_world_writable"))

    def identity(self) -> str:
        return str(self._ask("identity"))

    def may_lag(self) -> bool:
        return bool(self._ask("may_lag"))

    def _ask(self, *request: object) -> Any:
        with self._operation(*request) as link:
            return link.receive()

    @contextlib.contextmanager
    def _operation(self, *request: object) -> Iterator["_Link"]:
        try:
            with contextlib.closing(_Link(self._connect())) as link:
                link.send(request)
                yield link
        except _Gone as error:
            raise Transient(f"cannot reach {self.location} (its process: {error})") from error

    def _connect(self) -> socket.socket:
        with self._lock:
            try:
                self._door = self._door or self._start()
                ours, theirs = socket.socketpair()
                with theirs:
                    socket.send_fds(self._door, [b"."], [theirs.fileno()])
                return ours
            except OSError as error:
                self._door = None
                raise _Gone(cause(error)) from error

    def _start(self) -> socket.socket:
        """It shares no stream with this process, so that no reader of one waits for it."""
        door, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        argv, null = [sys.executable, "-c", _SERVE, *sys.path], subprocess.DEVNULL
        with theirs:
            self._process = subprocess.Popen(
                argv, stdin=theirs.fileno(), stdout=null, stderr=null, start_new_session=True
            )
        door.send(self._backend)
        return door


class _Gone(Exception):
    """The other end has."""


class _Link:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._reader: IO[bytes] = connection.makefile("rb")

    def send(self, value: object) -> None:
        try:
            self._connection.sendall(pickle.dumps(value), socket.MSG_NOSIGNAL)
        except OSError as error:
            raise _Gone(cause(error)) from error

    def receive(self) -> Any:
        try:
            value = pickle.load(self._reader)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise _Gone("it has ended") from error
        if isinstance(value, StoreError):
            raise value
        return value

    def send_all(self, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            self.send(bytes(chunk))
        self.send(None)

    def chunks(self) -> Iterator[bytes]:
        return iter(self.receive, None)

    def close(self) -> None:
        self._reader.close()
        self._connection.close()


def serve() -> None:
    """Until its parent has gone."""
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as file:
        file.write("warmstart-store")  # so that `process/keeper.py` does not wait for it
    door = socket.socket(fileno=0)
    backend = pickle.loads(door.recv(1 << 16))
    while descriptors := socket.recv_fds(door, 1, 1)[1]:
        link = _Link(socket.socket(fileno=descriptors[0]))
        threading.Thread(target=_answer, args=(backend, link), daemon=True).start()
    os._exit(0)


def _answer(backend: Any, link: _Link) -> None:
    with contextlib.closing(link), contextlib.suppress(_Gone):
        operation, *args = link.receive()
        try:
            if operation == "get":
                link.send_all(backend.get(*args))
            elif operation == "put":
                link.send(backend.put(*args, link.chunks()))
            else:
                link.send(getattr(backend, operation, bool)(*args))
        except StoreError as error:
            link.send(error)
