"""JAX's writes to its cache."""

from __future__ import annotations

import os
from typing import Any

from .. import supervisor
from ..hooks import Call, Kind, hook


@hook(Kind.REPAIR, "jax._src.lru_cache", "LRUCache.put(self, key, value, val) -> None")
def _write_atomically(call: Call, self: Any, key: str) -> Any:
    """`LRUCache.put` (JAX 0.10) writes in place, and then never replaces what it finds."""
    folder, draft = self.path, f"{os.urandom(8).hex()}.tmp."
    with supervisor.writing():
        result = call(key=draft)
        for path in list(folder.glob(f"{draft}*")):
            os.replace(path, folder / path.name.replace(draft, key))
        return result
