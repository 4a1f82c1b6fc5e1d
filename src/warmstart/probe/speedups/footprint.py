"""Notes the file of each module that is loaded, so that the next start can read it ahead.

The supervisor makes the list's file, and takes it away once the start is over. This runs in the
middle of any import, and so imports nothing that is written in Python.
"""

from __future__ import annotations

import os
from _frozen_importlib_external import SourceFileLoader

FILE = "modules"
# To open the list costs as much as to note this many. The last few of a process are never written.
_BATCH = 16

_list = ""
_paths: list[str] = []
_get_data = SourceFileLoader.get_data


def begin(scratch: str | None) -> None:
    global _list
    if scratch and not _list and os.path.exists(f"{scratch}/{FILE}"):
        _list = f"{scratch}/{FILE}"
        if SourceFileLoader.get_data is _get_data:  # or someone else has replaced it
            SourceFileLoader.get_data = _read  # type: ignore[method-assign, assignment]


def _read(loader: SourceFileLoader, path: str) -> bytes:
    data = _get_data(loader, path)
    _note(path)
    return data


def note_sources(folder: str) -> None:
    """A package reads all the `.py` files there, without importing them."""
    _note(f"{folder}/")


def _note(path: str) -> None:
    if _list:
        _paths.append(path)
        if len(_paths) >= _BATCH:
            _write()


def _write() -> None:
    global _list, _paths
    paths, _paths = _paths, []
    try:
        file = os.open(_list, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(file, b"".join(os.fsencode(path) + b"\n" for path in paths))
        finally:
            os.close(file)
    except (OSError, TypeError, ValueError):
        _list = ""
