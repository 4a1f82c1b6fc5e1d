"""Which cached files a run has used. It goes by their access times, and so needs no hook."""

import contextlib
import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from warmstart.snapshot.contents import UNREAD

_hash_in = re.compile("[0-9A-Za-z]{32,}").search


def artifact_of(path: str) -> tuple[str, str]:
    """Files are of no use apart if they share a compiler's key; or, with none, a directory."""
    found = _hash_in(path)
    return path.partition("/")[0], found[0] if found else path.rpartition("/")[0]


def whole_artifacts(
    paths: Iterable[str], among: Iterable[str], *, only_keyed: bool = False
) -> set[str]:
    """Those `among` these that share an artifact with any of the paths."""
    artifacts = {artifact_of(path) for path in paths if _hash_in(path) or not only_keyed}
    return {path for path in among if artifact_of(path) in artifacts} if artifacts else set()


class Usage:
    def __init__(self, root: Path, scratch: Path) -> None:
        self._root, self._scratch, self._began = root, scratch, time.time()

    def reset(self, paths: Iterable[str]) -> None:
        """Linux as a rule notes only the first read of a day, and the first after a change."""
        for path in paths:
            with contextlib.suppress(OSError):
                _mark_unread(f"{self._root}/{path}")

    def unused(self, paths: Collection[str]) -> set[str]:
        """Those of whose artifacts nothing was read or written. None, if the disk cannot tell."""
        if not (paths and self._notes_reads()):
            return set()
        unread, used = defaultdict(list), set()
        for path in paths:
            with contextlib.suppress(OSError):
                status, name = os.stat(full := f"{self._root}/{path}"), path
                if os.path.islink(full):
                    name = os.path.join(os.path.dirname(path), os.readlink(full))
                if _was_read(status) or status.st_mtime >= self._began:
                    used.add(artifact_of(name))
                elif status.st_size and stat.S_ISREG(status.st_mode):  # others serve unread
                    unread[artifact_of(name)].append(path)
        return {path for artifact in unread.keys() - used for path in unread[artifact]}

    def sizes(self, paths: Iterable[str], *, older_than: float) -> dict[str, int]:
        found = {}
        for path in paths:
            with contextlib.suppress(OSError):
                if (status := os.lstat(f"{self._root}/{path}")).st_mtime < older_than:
                    found[path] = status.st_size
        return found

    def _notes_reads(self) -> bool:
        with contextlib.suppress(OSError):
            (trial := self._scratch / "read").write_bytes(b"?")
            _mark_unread(str(trial))
            return bool(trial.read_bytes()) and _was_read(trial.stat())
        return False


def _was_read(status: os.stat_result) -> bool:
    return status.st_atime_ns >= status.st_ctime_ns


def _mark_unread(path: str) -> None:
    status, earlier = os.lstat(path), int((time.time() - UNREAD) * 1e9)
    if status.st_atime_ns > min(earlier, status.st_ctime_ns - 1):
        os.utime(path, ns=(earlier, status.st_mtime_ns), follow_symlinks=False)
