"""The probe's end of the channel to the supervisor.

Each event is one connection: a line of JSON, and a line in reply. An event that lasts keeps its
connection, and closes it with a last line, so the supervisor can tell its end from a kill.
Without a supervisor (the command has left a daemon behind, say) everything goes ahead,
except that a strict run's compile does not.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import socket
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from . import variables

T = TypeVar("T")

REFUSED = 123  # the exit status
# As in env(1) and timeout(1): a status that commands rarely use for themselves.
FAILED = 125
# In a run's directory from its first compile until what that wrote is sealed.
UNSEALED = "unsealed"
# In a workspace. Writers share it; sealing and rolling back need it to themselves.
WRITERS = "writers.lock"

_channel, _strict = "", False


def read_variables() -> None:
    """Once, so that a program that clears its environment is still supervised."""
    global _channel, _strict
    _channel = os.environ.get(variables.CHANNEL, "")
    _strict = os.environ.get(variables.STRICT) == "error"


read_variables()


@contextlib.contextmanager
def address(path: str) -> Iterator[str]:
    """A name for a socket's path that fits in 108 bytes, however deep the work directory is."""
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def scratch() -> str | None:
    """A directory on this host that lasts as long as the run."""
    return os.path.dirname(_channel) if os.path.exists(_channel) else None


def tell(event: str, **details: Any) -> Any:
    """Send one event, and return the reply."""
    with _span(event, **details) as reply:
        return reply


def await_restore() -> None:
    """For a read that comes before the gate: it waits for a restore, but never for a build."""
    tell("read")


def gate() -> contextlib.AbstractContextManager[Any]:
    """Around the call in which a compiler looks up its artifact. It may wait for another run."""
    return _span("gate")


def look_up(find: Callable[[], T], found: Callable[[T], object] = bool) -> T:
    """Run a compiler's own lookup. On a miss another run may build it: then look again."""
    with gate() as version:
        attempt = 0
        while not found(result := find()):
            latest = tell("miss", version=version, attempt=attempt)
            if latest in (version, None):
                break
            version, attempt = latest, attempt + 1
        return result


@contextlib.contextmanager
def compiling(compiler: str, what: str) -> Iterator[None]:
    """Around work that runs only on a real compile. If that is refused, the process ends here."""
    with _span("compile", compiler=compiler, what=what) as allowed:
        if allowed is False or (allowed is None and _strict):
            _halt(f"refused to compile {compiler} {what!a}", REFUSED)
        with _holding_cache(supervised=bool(allowed)):
            yield


def halt_if_strict(reason: str) -> None:
    """For a process that can no longer see its compiles, and that no supervisor has ended."""
    if _strict:
        _halt(reason, FAILED)


def _halt(reason: str, status: int) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"warmstart: {reason}\n".encode())
    os._exit(status)  # an exception would be swallowed, by vLLM's loader among others


@contextlib.contextmanager
def writing() -> Iterator[None]:
    """Around other work that leaves a cache incomplete until it ends."""
    with _span("write") as noted, _holding_cache(supervised=bool(noted)):
        yield


@contextlib.contextmanager
def _holding_cache(*, supervised: bool) -> Iterator[None]:
    """A killed supervisor's processes live a moment longer: no rollback may pass them by.

    So a writer holds the workspace's lock itself. If no supervisor has noted the write, it also
    leaves the mark of a run with unsealed writes: see `launch/ledger.py`.
    """
    runs = os.path.dirname(os.path.dirname(_channel))
    folder = os.path.join(runs, os.urandom(6).hex())
    with contextlib.ExitStack() as locks:

        def lock(path: str, flags: int, kind: int) -> None:
            fd = os.open(path, flags, 0o600)
            locks.callback(os.close, fd)
            locks.callback(fcntl.flock, fd, fcntl.LOCK_UN)  # a forked worker may have a copy
            fcntl.flock(fd, kind)

        with contextlib.suppress(OSError):
            if _channel:
                lock(f"{runs}/../{WRITERS}", os.O_CREAT, fcntl.LOCK_SH)
            if _channel and not supervised:
                os.mkdir(folder)
                lock(folder, os.O_DIRECTORY, fcntl.LOCK_EX)
                open(f"{folder}/{UNSEALED}", "w").close()
        yield
        if not supervised:
            with contextlib.suppress(OSError):
                os.unlink(f"{folder}/{UNSEALED}")


@contextlib.contextmanager
def _span(event: str, **details: Any) -> Iterator[Any]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(None)  # whatever default the command has set
        reply = None
        with contextlib.suppress(OSError, ValueError):
            with address(_channel) as short:
                connection.connect(short)
            _send(connection, {"event": event, **details})
            with connection.makefile("rb") as replies:
                reply = json.loads(replies.readline())
        try:
            yield reply
        except Exception:  # compilers fail and clean up as a matter of course; an interrupt cannot
            _send(connection, "end")
            raise
        _send(connection, "end")


def _send(connection: socket.socket, message: object) -> None:
    with contextlib.suppress(OSError):
        connection.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)
