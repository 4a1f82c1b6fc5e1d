"""JAX's reads and writes of its cache."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from .. import caches, supervisor
from ..encryption import decrypt, encrypt, public_name
from ..hooks import Call, Kind, hook

_MODULE = "jax._src.lru_cache"
# The files of one entry: the time of its last use, and its code.
_SUFFIXES = "-atime", "-cache"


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
        for suffix in _SUFFIXES:
            with contextlib.suppress(FileNotFoundError):  # it was too large, or needs no time
                os.replace(f"{folder}/{draft}{suffix}", f"{folder}/{public_name(key)}{suffix}")
        return result


@hook(
    Kind.REPAIR,
    "jax._src.compiler",
    """_cache_write(
        cache_key, compile_time_secs, module_name, backend, executable, host_callbacks
    ) -> None""",
)
def _write_on_every_rank(
    call: Call,
    cache_key: str,
    compile_time_secs: float,
    module_name: str,
    backend: Any,
    executable: Any,
) -> Any:
    """`_cache_write` (JAX 0.10) leaves it to process 0, whose folder the others are meant to
    share. Here each member of a job has a cache of its own.
    """
    result, compiler = call(), sys.modules["jax._src.compiler"]
    is_first = compiler.distributed.global_state.process_id == 0
    is_quick = compile_time_secs < compiler.config.persistent_cache_min_compile_time_secs.value
    has_callbacks = call.arguments.get("host_callbacks")  # which 0.11.2 can cache
    if caches.has_workspace() and not (is_first or is_quick or has_callbacks):
        entry = cache_key, module_name, executable, backend, int(compile_time_secs)
        compiler.compilation_cache.put_executable_and_time(*entry)
    return result
