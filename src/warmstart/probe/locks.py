"""Locks on a host's own files, for which no process waits without end."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator

_PAUSE = 0.01


@contextlib.contextmanager
def locked(path: str, mode: int, patience: float) -> Iterator[None]:
    """After `patience` seconds it goes on without the lock."""
    descriptor = os.open(path, os.O_CREAT, 0o600)
    try:
        give_up = time.monotonic() + patience
        while not _try(descriptor, mode) and time.monotonic() < give_up:
            time.sleep(_PAUSE)
        yield
    finally:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked worker may have a copy
        os.close(descriptor)


def _try(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
