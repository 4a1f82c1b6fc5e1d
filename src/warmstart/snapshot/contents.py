"""Which files of a cache directory belong in a snapshot."""

import contextlib
import fnmatch
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

# Size, and modification time in whole seconds, which is what a snapshot keeps.
Stamp = tuple[int, int]

_NEVER = (
    # Locks mean nothing on another host, and a stale one hangs a build.
    *("lock", "locks", "*.lock", ".ninja_lock"),
    # Work in progress: Inductor, vLLM and the probe; Triton; Numba; the C++ builder; TileLang.
    *("*.tmp", "tmp.pid_*", "*.tmp.*", "*_CxxBuild", ".staging"),
    # SQLite, by the usual names. `scan` finds the others by their content.
    *("*.db", "*.sqlite", "*.sqlite3", "*-wal", "*-shm", "*-journal"),
    # True of one host alone: its GPU links, its free memory, its logs and bytecode.
    *("gpu_p2p_access_cache_*", "startup_plan", "*.log", "__pycache__"),
)
_never = re.compile("|".join(map(fnmatch.translate, _NEVER))).match
_SQLITE_MAGIC = b"SQLite format 3\0"
_SQLITE_PAGE = 512  # a database is a whole number of pages, which spares opening most files


def scan(root: Path) -> dict[str, Stamp]:
    """The files and links under `root` that a snapshot takes, by relative path."""
    return dict(_walk(str(root), ""))


def stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns // 10**9


def is_sibling(target: str) -> bool:
    """A link may only name something in its own directory, so no chain of links can escape."""
    return target not in ("", ".", "..") and "/" not in target and "\0" not in target


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, Stamp]]:
    # Other runs on this host may be moving files as we look.
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if _never(entry.name):
                continue
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    yield from _walk(entry.path, f"{prefix}{entry.name}/")
                elif _portable(entry.path, status):
                    yield prefix + entry.name, stamp(status)


def _portable(path: str, status: os.stat_result) -> bool:
    if stat.S_ISLNK(status.st_mode):
        return is_sibling(os.readlink(path))
    if not stat.S_ISREG(status.st_mode):
        return False
    if status.st_size % _SQLITE_PAGE:
        return True
    with open(path, "rb") as file:
        return file.read(len(_SQLITE_MAGIC)) != _SQLITE_MAGIC
