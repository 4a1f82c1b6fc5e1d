"""Spares the import of transformers its parsing of every model's source."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from ..hooks import Call, Kind, hook
from ..switches import is_on
from . import footprint, memos

_SCANNER = "transformers.utils.import_utils"
_NEVER_SCANNED = "convert_", "modular_", "__init__.py"


@hook(
    Kind.SPEEDUP,
    _SCANNER,
    "create_import_structure_from_path(module_path) -> dict",
    since="4.50",
    replaces=True,
)
def _recall_scan(call: Call, module_path: Any) -> Any:
    """It (transformers 4.57, 5.19) parses 1,600 files for the names that they export, and in vLLM's
    processes it does so twice. To hash those files takes a fraction of the time.
    """
    scanner = str(sys.modules[_SCANNER].__file__)
    models = os.path.join(os.path.dirname(os.path.dirname(scanner)), "models")
    is_whole = os.fspath(module_path) in (models, f"{models}/__init__.py")
    if not (is_whole and is_on("transformers-scan") and memos.are_kept()):
        return call()
    source = _first_digest(scanner, models)
    if (structure := memos.recall(source)) is None:
        structure = call()
        if _digest(scanner, models) == source:  # no file has changed meanwhile
            memos.keep(source, structure)
    return structure


def _digest(scanner: str, models: str) -> bytes:
    digest = hashlib.sha256()
    for path in (scanner, *_sources(models)):
        digest.update(os.fsencode(path.removeprefix(models)) + b"\0")
        if path.endswith(".py") and not os.path.basename(path).startswith(_NEVER_SCANNED):
            with open(path, "rb", buffering=0) as file:
                digest.update(hashlib.sha256(file.read()).digest())
    return digest.digest()


_first_digest = functools.cache(_digest)


def _sources(folder: str) -> Iterator[str]:
    footprint.note_sources(folder)
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name != "__pycache__":
            yield entry.path
            yield from _sources(entry.path) if entry.is_dir() else ()
