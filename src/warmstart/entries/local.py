"""This host's copy of a cache: a private directory, bounded in size, least recently used out first.

A file's times and mode are its only metadata. Its access time is its last use. If its owner's
write bit is off it is in the store too, and its modification time is when that was last seen.
"""

import contextlib
import fcntl
import os
import stat
import struct
import tempfile
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from warmstart.entries.entry import HEADER

# What a file costs on disk, at the least.
BLOCK = 4096
# A sweep reads every file's times, so it makes room for many writes.
_SWEEP_TO = 0.8
# A use goes to disk no more often than this, in nanoseconds, since that is a write. Each process
# also remembers so many of its own uses exactly, for its own sweeps.
_USE_PRECISION = 60 * 10**9
_MOST_REMEMBERED = 50_000
# Seconds. The first is far longer than a sweep, and the second about as long as a write.
_LOCK_PATIENCE, _LOCK_PAUSE = 10.0, 0.0005
_USED = struct.Struct("<q")
_OURS, _SHARED = 0o600, 0o400


class Copy(NamedTuple):
    header: bytes
    value: bytes
    status: os.stat_result

    @property
    def is_shared(self) -> bool:
        return not self.status.st_mode & stat.S_IWUSR


def charge(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


class LocalEntries:
    def __init__(self, work_dir: str, name: str, size_limit: int) -> None:
        self._limit = size_limit
        self._lock = threading.Lock()
        self._uses: dict[str, int] = {}
        self._used: int | None = None  # the file that counts the bytes in use, and is the lock
        self._is_stuck = False
        self._work_dir, self._name = work_dir, name
        self._parent: str | None = None

    @property
    def _folder(self) -> str:
        """Made at its first use, where a work directory that is of no use is only a miss."""
        if self._parent is None:
            found = _private_folder(self._work_dir)
            self._parent = self._parent or found  # another thread may have been quicker
        return f"{self._parent}/{self._name}"

    def __del__(self) -> None:
        if self._used is not None:
            os.close(self._used)

    def read(self, id: str, *, is_use: bool = True) -> Copy | None:
        try:
            fd = os.open(f"{self._folder}/{id}", os.O_RDONLY | os.O_NOATIME)
        except FileNotFoundError:
            return None
        try:
            status = os.fstat(fd)
            if is_use:
                if len(self._uses) >= _MOST_REMEMBERED:
                    self._uses = {}
                self._uses[id] = now = time.time_ns()
                if now - status.st_atime_ns > _USE_PRECISION:
                    os.utime(fd, ns=(now, status.st_mtime_ns))
            if status.st_size <= BLOCK:
                content = os.read(fd, BLOCK)
                return Copy(content[:HEADER], content[HEADER:], status)
            return Copy(os.read(fd, HEADER), os.read(fd, status.st_size - HEADER), status)
        finally:
            os.close(fd)

    def write(self, id: str, header: bytes, value: bytes) -> None:
        """A value set on this host."""
        with self._draft(header, value, _OURS) as draft, self._locked():
            self._install(draft, id, len(header) + len(value))

    def fill(self, id: str, header: bytes, value: bytes, old: Copy | None) -> None:
        """A value from the store. It gives way to one that was set while it was being fetched."""
        with self._draft(header, value, _SHARED) as draft, self._locked():
            if self._is_still(id, old):
                self._install(draft, id, len(header) + len(value))
            else:
                os.unlink(draft)

    def mark_shared(self, id: str, copy: Copy) -> None:
        with self._locked():
            if self._is_still(id, copy):
                os.chmod(f"{self._folder}/{id}", _SHARED)

    def remove(self, id: str, only: Copy | None = None) -> None:
        with self._locked(), contextlib.suppress(FileNotFoundError):
            if only is None or self._is_still(id, only):
                os.unlink(f"{self._folder}/{id}")

    def clear(self) -> set[str]:
        with self._locked() as counter:
            ids = {name for name in os.listdir(self._folder) if not name.startswith(".")}
            for id in ids:
                os.unlink(f"{self._folder}/{id}")
            os.pwrite(counter, _USED.pack(0), 0)
            return ids

    def _is_still(self, id: str, copy: Copy | None) -> bool:
        now = self.read(id, is_use=False)
        return (now and now.header) == (copy and copy.header)

    @contextlib.contextmanager
    def _draft(self, header: bytes, value: bytes, mode: int) -> Iterator[str]:
        path = f"{self._folder}/.draft-{os.urandom(8).hex()}"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            fd = os.open(path, flags, mode)
        except FileNotFoundError:  # the first write, or a cleaner of /tmp has been by
            self._make_folder()
            fd = os.open(path, flags, mode)
        try:
            if os.writev(fd, [header, value]) != len(header) + len(value):
                raise OSError("no space left on device")
            yield path
        except OSError:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            raise
        finally:
            os.close(fd)

    def _make_folder(self) -> None:
        parent = os.path.dirname(self._folder)
        if not is_private(parent):
            raise PermissionError(f"{parent} belongs to another user")
        os.makedirs(self._folder, exist_ok=True)

    def _install(self, draft: str, id: str, size: int) -> None:
        """The count only grows, also when a file is replaced. A sweep sets it right."""
        assert self._used is not None
        os.replace(draft, f"{self._folder}/{id}")
        used = _USED.unpack(os.pread(self._used, _USED.size, 0).ljust(_USED.size, b"\0"))[0]
        if (used := used + charge(size)) > self._limit:
            used = self._sweep()
        os.pwrite(self._used, _USED.pack(used), 0)

    def _sweep(self) -> int:
        files = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                if entry.name != ".used":  # drafts of killed writers age out with the rest
                    status = entry.stat()
                    last_use = max(status.st_atime_ns, self._uses.get(entry.name, 0))
                    files.append((last_use, charge(status.st_size), entry.path))
        used = sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if used <= self._limit * _SWEEP_TO:
                break
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            used -= size
        return used

    @contextlib.contextmanager
    def _locked(self) -> Iterator[int]:
        """Around changes of names. Readers never take it."""
        with self._lock:
            if self._used is None:
                self._make_folder()
                self._used = os.open(f"{self._folder}/.used", os.O_RDWR | os.O_CREAT, 0o600)
            self._acquire(self._used)
            try:
                yield self._used
            finally:
                fcntl.flock(self._used, fcntl.LOCK_UN)

    def _acquire(self, lock: int) -> None:
        """A holder that has once outlasted the wait is not waited for again."""
        give_up = time.monotonic() + (0 if self._is_stuck else _LOCK_PATIENCE)
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._is_stuck = False
                return
            if time.monotonic() >= give_up:
                self._is_stuck = True
                raise TimeoutError("another process on this host keeps it locked")
            time.sleep(_LOCK_PAUSE)


def folder_of_user(work_dir: str) -> str:
    """It has a folder for each cache."""
    return f"{work_dir}/warmstart-entries-{os.geteuid()}"


def _private_folder(work_dir: str) -> str:
    """Values are unpickled, so no one else may be able to put one here."""
    os.makedirs(work_dir, exist_ok=True)
    folder = folder_of_user(work_dir)
    return folder if is_private(folder) else tempfile.mkdtemp(prefix=f"{folder}-")


def is_private(folder: str) -> bool:
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    status = os.lstat(folder)
    is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return is_ours and not status.st_mode & 0o022
