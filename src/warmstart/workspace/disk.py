"""The small files and locks by which the runs on one host know of each other."""

import contextlib
import fcntl
import os
import shutil
import stat
import time
from pathlib import Path

from warmstart.probe import variables
from warmstart.snapshot import contents


class Lock:
    """A `flock` on a directory or a `.lock` file. The kernel releases it when its holder dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd: int | None = None

    @property
    def is_held(self) -> bool:
        """Not if a cleaner has taken what was locked."""
        with contextlib.suppress(FileNotFoundError):
            return self._fd is not None and os.path.samestat(os.fstat(self._fd), self._path.lstat())
        return False

    def acquire(self, patience: float = 0.0, *, shared: bool = False) -> bool:
        if self.is_held:
            return True
        self.release()
        fd = os.open(self._path, os.O_CREAT if self._path.suffix == ".lock" else 0, 0o600)
        give_up = time.monotonic() + patience
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                self._fd = fd
                return True
            if time.monotonic() >= give_up:
                os.close(fd)
                return False
            time.sleep(0.005)

    def release(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)


class Disk:
    """Names are relative to `root`, and any of them may have vanished."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def now(self) -> float:
        """On the clock that stamps files."""
        return time.time()

    def booted_at(self) -> float:
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)

    def lock(self, name: str) -> Lock:
        return Lock(self.root / name)

    def read(self, name: str) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            return (self.root / name).read_bytes()
        return b""

    def digest(self, name: str) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return contents.digest(str(self.root / name), is_link=False)
        return None

    def write(self, name: str, content: bytes) -> None:
        """All at once, unless it is a lock, which must stay the same file."""
        path = self.root / (name if name.endswith(".lock") else f"{name}.tmp")
        path.write_bytes(content)
        path.replace(self.root / name)

    def touch(self, name: str) -> None:
        (self.root / name).touch()

    def modified(self, name: str) -> float | None:
        with contextlib.suppress(FileNotFoundError):
            return (self.root / name).lstat().st_mtime
        return None

    def names(self, folder: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            return os.listdir(self.root / folder)
        return []

    def make(self, folder: str) -> None:
        (self.root / folder).mkdir(exist_ok=True)

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            try:
                (self.root / name).unlink()
            except IsADirectoryError:
                shutil.rmtree(self.root / name)

    def has_files(self, folder: str) -> bool:
        return any(names for _, _, names in os.walk(self.root / folder))

    def make_root(self) -> bool:
        """False if it is another user's, or anyone may have put code in it."""
        self.root.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            self.root.mkdir(0o700)
        status = self.root.lstat()
        is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
        if not is_ours or status.st_mode & stat.S_IWOTH:
            return False
        if status.st_mode & 0o077:  # a compiler has made it again after a cleaner, by its umask
            self.root.chmod(0o700)
        for name in self.names("") if status.st_mode & stat.S_IWGRP else ():
            self.remove(name)
        return True

    def has_daemon(self) -> bool:
        """Whether some process has been told to use it. Its run may be long over."""
        setting = os.fsencode(f"{variables.WORKSPACE}={self.root}\0")
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
                if setting in file.read():
                    return True
        return False
