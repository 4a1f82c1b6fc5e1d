"""Leaves a record of each write to a cache until it is whole, so that a kill costs only its files.

A record is an empty file, whose time is when the write began. Its writer keeps it locked. The next
writer that finds it unlocked marks its end with a second file. Whatever changed between those two
times may be half written.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import time
from collections.abc import Iterator

# In a workspace. Writers share this lock; sealing and rolling back need it to themselves.
WRITERS = "writers.lock"
# In a workspace: the folder of the records.
WRITES = "writes"
END = ".end"

# Seconds, far longer than a seal takes.
_LOCK_PATIENCE = 10.0


@contextlib.contextmanager
def recorded(workspace: str) -> Iterator[None]:
    """No run seals or rolls back meanwhile."""
    record, is_whole = f"{workspace}/{WRITES}/{os.urandom(6).hex()}", False
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(OSError):
            _share(_open(undo, f"{workspace}/{WRITERS}"))
            os.makedirs(os.path.dirname(record), exist_ok=True)
            _end_interrupted(os.path.dirname(record))
            fcntl.flock(_open(undo, f"{record}.new"), fcntl.LOCK_EX)
            os.rename(f"{record}.new", record)  # so that it is never seen unlocked
        try:
            yield
            is_whole = True
        except Exception as error:  # compilers fail and clean up as a matter of course
            is_whole = getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT)
            raise
        finally:
            if is_whole:
                with contextlib.suppress(OSError):
                    os.unlink(record)


def _open(undo: contextlib.ExitStack, path: str) -> int:
    descriptor = os.open(path, os.O_CREAT, 0o600)
    undo.callback(os.close, descriptor)
    undo.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked worker may have a copy
    return descriptor


def _share(lock: int) -> None:
    give_up = time.monotonic() + _LOCK_PATIENCE
    while time.monotonic() < give_up:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return
        time.sleep(0.01)


def _end_interrupted(folder: str) -> None:
    names = os.listdir(folder)
    for name in names:
        if "." not in name and name + END not in names:
            with contextlib.suppress(OSError), open(f"{folder}/{name}") as record:
                fcntl.flock(record, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if os.fstat(record.fileno()).st_nlink:  # or else it has just been finished
                    open(f"{folder}/{name}{END}", "x").close()
