"""Which files of a cache directory belong in a snapshot."""

import contextlib
import fnmatch
import os
import re
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import xxhash

from warmstart.probe.catalogue import of_all
from warmstart.store.interface import CHUNK

# Size, and modification time in whole seconds, which is what a snapshot keeps.
Stamp = tuple[int, int]

# A file counts as read once its access time has caught up with its last change. To mark it unread,
# that time is set back by this many seconds: by no more, or a cleaner would take it for stale.
UNREAD = 1.0

# Each compiler's record has more.
_NEVER = (
    # Locks mean nothing on another host, and a stale one hangs a build.
    *("lock", "locks", "*.lock"),
    # Work in progress, and what is true of one host alone.
    *("*.tmp", "*.tmp.*", "*.log", "__pycache__"),
    # SQLite, by the usual names. `scan` finds the others by their content.
    *("*.db", "*.sqlite", "*.sqlite3", "*-wal", "*-shm", "*-journal"),
    # A name that is not UTF-8 has no place in JSON.
    "*[\udc80-\udcff]*",
    # Weights.
    *("*.safetensors", "*.gguf", "*.ckpt", "*.pt", "*.pth", "*.pt2", "pytorch_model*.bin"),
)
_never = re.compile("|".join(map(fnmatch.translate, [*_NEVER, *of_all("excluded")]))).match
_is_draft = re.compile("|".join(map(fnmatch.translate, of_all("drafts")))).match
_rules_out_folder = re.compile("|".join(map(fnmatch.translate, of_all("excludes_folder")))).match
_SQLITE_MAGIC = b"SQLite format 3\0"
_SQLITE_PAGE = 512  # a database is a whole number of pages, which spares opening most files


def scan(root: Path) -> set[str]:
    """The files and links under `root` that a snapshot takes, by relative path.

    Paths are interned, here and as they are unpacked, since several tables hold each for long.
    """
    return set(_walk(str(root), ""))


def stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns // 10**9


def digest(path: str, *, is_link: bool) -> str:
    """Against accidents on this host, and quick enough for every start. BLAKE3 guards the store."""
    if is_link:
        return os.fsencode(os.readlink(path)).hex()
    hasher, descriptor = xxhash.xxh3_64(), _open_unseen(path, os.O_RDONLY)
    try:
        while chunk := os.read(descriptor, CHUNK):
            hasher.update(chunk)
    finally:
        os.close(descriptor)
    return hasher.hexdigest()


def digest_of(content: bytes) -> str:
    """The `digest` of a file that holds it."""
    return xxhash.xxh3_64_hexdigest(content)


def open_unseen(path: str | Path) -> BinaryIO:
    """To read a file and leave its access time, which tells whether a compiler has used it."""
    return open(path, "rb", opener=_open_unseen)


def _open_unseen(path: str, flags: int) -> int:
    with contextlib.suppress(PermissionError):  # only its owner may
        return os.open(path, flags | os.O_NONBLOCK | os.O_NOATIME)
    return os.open(path, flags | os.O_NONBLOCK)


def is_sibling(target: str) -> bool:
    """A link may only name something in its own directory, so no chain of links can escape."""
    return target not in ("", ".", "..") and "/" not in target and "\0" not in target


def _walk(folder: str, prefix: str) -> Iterator[str]:
    # Other runs on this host may be moving files as we look.
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as listing:
        entries = list(listing)
        if any(_rules_out_folder(entry.name) for entry in entries):
            return
        for entry in entries:
            if _never(entry.name) or _is_draft(prefix + entry.name):
                continue
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    yield from _walk(entry.path, f"{prefix}{entry.name}/")
                elif _portable(entry.path, status):
                    yield sys.intern(prefix + entry.name)


def _portable(path: str, status: os.stat_result) -> bool:
    if stat.S_ISLNK(status.st_mode):
        return is_sibling(os.readlink(path))
    if not stat.S_ISREG(status.st_mode):
        return False
    if status.st_size % _SQLITE_PAGE:
        return True
    with open_unseen(path) as file:
        return file.read(len(_SQLITE_MAGIC)) != _SQLITE_MAGIC
