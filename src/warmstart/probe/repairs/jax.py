"""JAX's writes to its cache."""

from __future__ import annotations

import os
from typing import Any

from .. import supervisor
from ..compilers.jax import portable_keys
from ..hooks import Call, Kind, hook


@hook(Kind.REPAIR, "jax._src.lru_cache", "LRUCache.put(self, key, value, val) -> None")
def _write_atomically(call: Call, self: Any, key: str) -> Any:
    """`LRUCache.put` (JAX 0.10) writes in place, and then never replaces what it finds."""
    folder, draft = self.path, f"{os.urandom(8).hex()}.tmp."
    with supervisor.writing():
        result = call(key=draft)
        for path in list(folder.glob(f"{draft}*")):
            os.replace(path, folder / path.name.replace(draft, key))
        # JAX's eviction expects a record of use beside each entry.
        if portable_keys.get(key, key) != key and not self.eviction_enabled:
            os.symlink(f"{key}-cache", link := folder / f"{draft}link")
            os.replace(link, folder / f"{portable_keys[key]}-cache")
        return result
