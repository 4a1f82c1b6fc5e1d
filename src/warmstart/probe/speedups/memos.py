"""Keeps, beside the bytecode, what else every import would work out from installed source.

A memo is named by the content that it was made from, and so is never stale.
"""

from __future__ import annotations

import functools
import hashlib
import sys
from importlib.util import MAGIC_NUMBER
from typing import Any

from . import bytecode

# Seconds to wait for the folder. That is enough for a sound store, and less than a memo saves.
_PATIENCE = 0.25


def are_kept() -> bool:
    _ask_once()
    return bytecode.has_folder()


def recall(source: bytes) -> Any:
    """None if there is no such memo."""
    return bytecode.load(_name(source))


def keep(source: bytes, value: object) -> None:
    bytecode.save(_name(source), value)


@functools.cache
def _ask_once() -> None:
    bytecode.ask(_PATIENCE)


def _name(source: bytes) -> str:
    return hashlib.sha256(b"%b%d %b" % (MAGIC_NUMBER, sys.flags.optimize, source)).hexdigest()
