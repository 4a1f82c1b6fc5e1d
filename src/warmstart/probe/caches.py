"""Where this process keeps the compilers' caches, and telling when one is somewhere else."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from . import messages, supervisor, variables
from .records import CacheFolder

_workspace = ""
_suffix: str | None = None  # of all folders, in a process that no supervisor has told of theirs


def read_variables() -> None:
    """Once, so that a program that clears its environment still has them."""
    global _workspace, _suffix
    _workspace, _suffix = os.environ.get(variables.WORKSPACE, ""), None
    check_place.cache_clear()


def has_workspace() -> bool:
    return bool(_workspace)


def in_workspace(path: str) -> bool:
    inside = os.path.realpath(_workspace) + os.sep
    return bool(_workspace) and os.path.realpath(path).startswith(inside)


def folder(cache: CacheFolder) -> str:
    """Where its variable points, unless a framework has moved it.

    A folder holds code for one set of factors. It has a suffix if those are not the key's.
    """
    suffixes = supervisor.suffixes()
    suffix = _suffix if suffixes is None else suffixes.get(cache.folder)
    return os.path.join(_workspace, cache.folder) + (suffix or "")


def lacks_suffixes() -> bool:
    return _suffix is None and supervisor.suffixes() is None


def use_suffix(suffix: str) -> None:
    global _suffix
    _suffix = suffix


def as_in_stock(cache: CacheFolder, default: str) -> str:
    """Where its variable would point without warmstart."""
    return os.path.expanduser(os.environ.get(variables.REPLACED + cache.variable, default))


def write_whole(path: Path, content: bytes) -> None:
    """Under a name that no snapshot takes, and then renamed."""
    draft = path.with_name(f"{os.urandom(8).hex()}.tmp")
    draft.write_bytes(content)
    draft.replace(path)


@functools.lru_cache(maxsize=64)
def check_place(compiler: str, path: str, cache: CacheFolder) -> None:
    """A compiler is about to read its cache at `path`. What it finds outside, no snapshot holds."""
    if _workspace and not in_workspace(path):
        supervisor.tell(messages.CacheOutside(compiler, path, cache.variable))


read_variables()
