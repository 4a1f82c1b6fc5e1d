"""The supervisor's end of the channel from the probe. `probe/supervisor.py` has the protocol."""

import contextlib
import itertools
import json
import resource
import select
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import get_args

import msgspec

from warmstart.probe import link
from warmstart.probe.messages import Message

# Descriptors that connections leave for the workspace and the store.
_SPARE = 24
_TYPES = {each.__name__: each for each in get_args(Message)}


class Channel:
    """One thread serves all connections, and none can make it wait."""

    def __init__(self) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._most = max(4, most - _SPARE)
        self._poll, self._ids = select.poll(), itertools.count(1)
        self._listeners: dict[int, tuple[socket.socket, bool]] = {}
        self._open: dict[int, tuple[int, socket.socket]] = {}  # by descriptor, with their ids
        self._unread: dict[int, bytearray] = {}  # the start of each first line
        self._answered: dict[int, int] = {}  # by id, the oldest first
        self._descriptors: dict[int, int] = {}
        self._path: Path | None = None

    def listen(self, path: Path | None = None) -> None:
        """Without a path, it puts back the last one if a cleaner has taken that."""
        if path:
            self._path = path
            with contextlib.suppress(OSError):
                self._add(lambda new: new.bind(link.spare_address(str(path))), is_spare=True)
        if self._path and self._path.parent.exists() and not self._path.exists():
            self._add(lambda new: link.at_path(new.bind, str(self._path)), is_spare=False)

    def watch(self, descriptor: int) -> None:
        """`receive` yields it, once, when it can be read."""
        self._poll.register(descriptor, select.POLLIN)

    def receive(self, timeout: float | None) -> Iterator[int | tuple[int, Message | None]]:
        """Each connection's id with its message, and later with None when it is over."""
        for fd, _ in self._poll.poll(None if timeout is None else timeout * 1000):
            if fd in self._listeners:
                yield from self._accept(*self._listeners[fd])
            elif fd in self._open:
                yield from self._read(fd)
            else:
                with contextlib.suppress(KeyError):
                    self._poll.unregister(fd)
                    yield fd

    def reply(self, id: int, answer: object) -> None:
        if (fd := self._descriptors.get(id)) is not None:
            self._answered[id] = fd
            send(self._open[fd][1], answer)

    def detach(self, id: int) -> socket.socket:
        """Closing it lets the probe go on."""
        fd = self._descriptors.pop(id)
        self._poll.unregister(fd)
        self._answered.pop(id, None)
        self._unread.pop(fd, None)
        return self._open.pop(fd)[1]

    def close(self) -> None:
        for listener, _ in self._listeners.values():
            listener.close()
        for id in [*self._descriptors]:
            self.detach(id).close()

    def _add(self, bind: Callable[[socket.socket], None], *, is_spare: bool) -> None:
        bind(listener := socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
        listener.listen(socket.SOMAXCONN)
        self._listeners[listener.fileno()] = listener, is_spare
        self._poll.register(listener, select.POLLIN)

    def _accept(
        self, listener: socket.socket, is_spare: bool
    ) -> Iterator[tuple[int, Message | None]]:
        if len(self._open) >= self._most and self._answered:
            self.detach(oldest := next(iter(self._answered))).close()  # it needs no more from us
            yield oldest, None
        try:
            if len(self._open) >= self._most:
                raise BlockingIOError
            connection, _ = listener.accept()
        except OSError:
            time.sleep(0.01)  # it stays in the queue
            return
        if is_spare and not link.is_own_user(connection):
            connection.close()
            return
        connection.setblocking(False)
        id, fd = next(self._ids), connection.fileno()
        self._open[fd], self._descriptors[id], self._unread[fd] = (id, connection), fd, bytearray()
        self._poll.register(fd, select.POLLIN)
        yield from self._read(fd)

    def _read(self, fd: int) -> Iterator[tuple[int, Message | None]]:
        id, connection = self._open[fd]
        with contextlib.suppress(ValueError, TypeError, KeyError, ConnectionError):
            try:
                part = connection.recv(1 << 20)
            except BlockingIOError:
                return
            if part and fd in self._unread:
                self._unread[fd] += part
                if b"\n" in part:
                    yield id, _decode(self._unread.pop(fd).partition(b"\n")[0])
                return
        self.detach(id).close()
        yield id, None


def _decode(line: bytearray) -> Message:
    # Through json, which unlike msgspec carries the surrogates of a non-UTF-8 path.
    name, fields = json.loads(line)
    message: Message = msgspec.convert(fields, _TYPES[name])
    return message


def send(connection: socket.socket, answer: object) -> None:
    with contextlib.suppress(OSError):
        connection.sendall(json.dumps(answer).encode() + b"\n", socket.MSG_NOSIGNAL)
