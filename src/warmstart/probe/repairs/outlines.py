"""outlines' cache, which is a SQLite database."""

from __future__ import annotations

import importlib
import re
import sys
from typing import Any

from ..hooks import Call, Kind, hook
from .entries import SharedCache, check_replaced, version_of


@hook(Kind.REPAIR, "outlines.caching", "get_cache() -> Cache", replaces=True)
def _share(call: Call) -> Any:
    """Another version keeps its own database, which is in the workspace and so on this host."""
    version = version_of("outlines")
    if not re.match(r"0\.0\.|1\.", version):
        return call()
    check_replaced(call)
    pickle = importlib.import_module("cloudpickle")
    name = f"outlines-{version}-{version_of('outlines_core')}-{sys.implementation.cache_tag}"
    return SharedCache(name[:64], pickle.dumps, pickle.dumps, pickle.loads)
