"""outlines, which compiles grammars. `repairs/outlines.py` shares them one by one."""

import importlib

from ..records import CacheFolder, Compiler

COMPILER = Compiler(
    caches=(CacheFolder("OUTLINES_CACHE_DIR", "local/outlines"),),  # SQLite
    too_late=lambda: "outlines",
    trial=lambda: importlib.import_module("outlines.caching").get_cache(),
)
