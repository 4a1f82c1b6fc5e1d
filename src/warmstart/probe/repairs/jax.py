"""JAX's reads and writes of its cache."""

from __future__ import annotations

import os
from typing import Any

from .. import caches, supervisor
from ..encryption import decrypt, encrypt, public_name
from ..hooks import Call, Kind, hook

_MODULE = "jax._src.lru_cache"


@hook(Kind.KEY, _MODULE, "LRUCache.get(self, key) -> bytes | None", replaces=True)
def _read(call: Call, self: Any, key: str) -> Any:
    if not caches.in_workspace(str(self.path)):
        return call()
    content = call(key=public_name(key))
    return content and decrypt(key, content)


@hook(Kind.KEY, _MODULE, "LRUCache.put(self, key, value, val) -> None")
def _write(call: Call, self: Any, key: str) -> Any:
    """`LRUCache.put` (JAX 0.10) writes in place, and then never replaces what it finds."""
    if not caches.in_workspace(str(folder := self.path)):
        return call()
    draft = f"{os.urandom(8).hex()}.tmp."
    content = {name: encrypt(key, value) for name, value in call.arguments.items() if "val" in name}
    with supervisor.writing():
        result = call(key=draft, **content)
        for path in list(folder.glob(f"{draft}*")):
            os.replace(path, folder / path.name.replace(draft, public_name(key)))
        return result
