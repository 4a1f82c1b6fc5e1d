"""outlines' cache, which is a SQLite database."""

from __future__ import annotations

import importlib
import re
import sys
import threading
from typing import Any

from ..hooks import Call, Kind, hook
from .entries import SharedCache, check_replaced, version_of

_MODULE = "outlines.caching"
_decorating = threading.local()


@hook(
    Kind.REPAIR,
    _MODULE,
    "cache(key_function, expire, typed, ignore) -> function",
    replaces=True,
)
def _note_owner(call: Call) -> Any:
    """A program may cache any function of its own here, and its key holds at most a name."""
    decorator = call()

    def decorate(function: Any) -> Any:
        _decorating.is_outlines = str(getattr(function, "__module__", "")).startswith("outlines.")
        try:
            return decorator(function)
        finally:
            _decorating.is_outlines = False

    return decorate


@hook(Kind.REPAIR, _MODULE, "get_cache() -> Cache", replaces=True)
def _share(call: Call) -> Any:
    """All else keeps outlines' own database, which is in the workspace and so on this host."""
    version = version_of("outlines")
    if not (getattr(_decorating, "is_outlines", False) and re.match(r"0\.0\.|1\.", version)):
        return call()
    check_replaced(call)
    pickle = importlib.import_module("cloudpickle")
    name = f"outlines-{version}-{version_of('outlines_core')}-{sys.implementation.cache_tag}"
    return SharedCache(name[:64], pickle.dumps, pickle.dumps, pickle.loads)
