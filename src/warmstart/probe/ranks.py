"""Lets the processes of one run share their work: one builds each kernel, and all tune alike.

The ranks of a server miss the same kernels at the same moment. The gate lets them through together,
and they then take turns here. A turn covers one kernel's compile, in which there is no collective,
so the rank that has it never needs one that waits. Timing a kernel does launch it, and the kernel
may need the other ranks. So trials take no turns: the first timing to be written counts for all.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from . import supervisor
from .locks import locked

T = TypeVar("T")

# Seconds, half of what NCCL allows a collective. After that the rank with the turn may be stuck.
_PATIENCE = 300.0


class _CurrentBuild(threading.local):
    build: contextlib.ExitStack | None = None


_thread = _CurrentBuild()


@contextlib.contextmanager
def building() -> Iterator[None]:
    """Around a compiler's lookup, compile and save of one artifact. A turn lasts to its end."""
    outer = _thread.build
    try:
        with contextlib.ExitStack() as _thread.build:
            yield
    finally:
        _thread.build = outer


def is_building() -> bool:
    return _thread.build is not None


@contextlib.contextmanager
def until_built(event: contextlib.AbstractContextManager[object]) -> Iterator[None]:
    """Begin an event that lasts to the end of `building`, or without that to the end of this."""
    with contextlib.ExitStack() as alone:
        (_thread.build or alone).enter_context(event)
        yield


def look_up(find: Callable[[], T], found: Callable[[T], object] = bool, *, at: object) -> T:
    """`supervisor.look_up`. Within `building`, a miss then waits for its turn, and looks again.

    In that order, since a process that waits for another run must keep no one waiting.
    """
    result = supervisor.look_up(find, found, at)
    if found(result) or _thread.build is None:
        return result
    _thread.build.enter_context(_turn(str(at)))
    return find()


def name_of(*parts: object) -> str:
    """A file name that is the same in every process."""
    return hashlib.sha256(supervisor.without_addresses(ascii(parts)).encode()).hexdigest()


def read_timing(path: Path) -> Any:
    """None if no process has written it."""
    with contextlib.suppress(OSError, ValueError):
        return json.loads(path.read_text())
    return None


def agree_on_timing(path: Path, own: Any) -> Any:
    """Write this process's timing, unless another has written one. Returns the one that counts."""
    draft = path.with_name(f"{os.urandom(8).hex()}.tmp")
    with contextlib.suppress(OSError, TypeError):  # a program's own stopwatch may return anything
        text = json.dumps(own)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(text)
            os.link(draft, path)
        finally:
            draft.unlink()
    first = read_timing(path)
    return own if first is None else first


@contextlib.contextmanager
def _turn(artifact: str) -> Iterator[None]:
    """The lock is the run's own, so a neighbour that is stopped cannot hold it."""
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(OSError):
            if scratch := supervisor.scratch():
                os.makedirs(f"{scratch}/turns", exist_ok=True)
                lock = f"{scratch}/turns/{name_of(artifact)}"
                undo.enter_context(locked(lock, fcntl.LOCK_EX, _PATIENCE))
        yield
