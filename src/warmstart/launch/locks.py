"""Locks between the runs on one host. The kernel releases them when their holder dies."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path


class Lock:
    """A `flock` on a directory or a `.lock` file. Two exclude each other even in one process."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._fd: int | None = None

    @property
    def held(self) -> bool:
        return self._fd is not None

    def acquire(self, *, shared: bool = False, patience: float | None = 0.0) -> bool:
        """`patience` is how many seconds to keep trying, or None for as long as it takes."""
        if self._fd is not None:
            return True
        fd = os.open(
            self.path, os.O_RDONLY | (os.O_CREAT if self.path.suffix == ".lock" else 0), 0o600
        )
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        give_up = time.monotonic() + (patience or 0.0)
        while True:
            try:
                fcntl.flock(fd, kind if patience is None else kind | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() >= give_up:
                    os.close(fd)
                    return False
                time.sleep(0.02)
            else:
                self._fd = fd
                return True

    def release(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)

    def is_current(self) -> bool:
        """Whether the path still names what was locked."""
        with contextlib.suppress(FileNotFoundError):
            return self._fd is not None and os.path.samestat(os.fstat(self._fd), self.path.lstat())
        return False


@contextlib.contextmanager
def locked(path: Path, *, shared: bool = False, patience: float | None = None) -> Iterator[bool]:
    lock = Lock(path)
    try:
        yield lock.acquire(shared=shared, patience=patience)
    finally:
        lock.release()
