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
from collections.abc import Iterator

from .locks import locked

# In a workspace. Writers share this lock; sealing and rolling back need it to themselves.
WRITERS = "writers.lock"
# In a workspace: the folder of the records.
WRITES = "writes"
END = ".end"
# In a workspace, or in a run's folder: the files that are not sealed yet must stay on this host.
PRIVATE = "private"

# Seconds, far longer than a seal takes.
_LOCK_PATIENCE = 10.0

# The workspaces in which a write of this process was cut short. A seal may take its record at once.
cut_short_in: set[str] = set()


@contextlib.contextmanager
def recorded(workspace: str) -> Iterator[None]:
    """No run seals or rolls back meanwhile."""
    record, is_whole = f"{workspace}/{WRITES}/{os.urandom(6).hex()}", False
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(OSError):
            undo.enter_context(locked(f"{workspace}/{WRITERS}", fcntl.LOCK_SH, _LOCK_PATIENCE))
            os.makedirs(os.path.dirname(record), exist_ok=True)
            _end_interrupted(os.path.dirname(record))
            undo.enter_context(locked(f"{record}.new", fcntl.LOCK_EX, _LOCK_PATIENCE))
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
            else:
                cut_short_in.add(workspace)


def keep_private(workspace: str) -> None:
    with contextlib.suppress(OSError):
        open(f"{workspace}/{PRIVATE}", "w").close()


def _end_interrupted(folder: str) -> None:
    names = os.listdir(folder)
    for name in names:
        if "." not in name and name + END not in names:
            with contextlib.suppress(OSError), open(f"{folder}/{name}") as record:
                fcntl.flock(record, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if os.fstat(record.fileno()).st_nlink:  # or else it has just been finished
                    open(f"{folder}/{name}{END}", "x").close()
