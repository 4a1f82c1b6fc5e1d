"""JAX and its persistent compilation cache."""

from __future__ import annotations

import os
from typing import Any

from . import supervisor
from .caches import in_workspace
from .patches import Original, wraps


@wraps("jax._src.compiler", "_cache_read")
def _look_up(original: Original, *args: Any, **kwargs: Any) -> Any:
    return supervisor.look_up(lambda: original(*args, **kwargs), lambda r: r[0] is not None)


@wraps("jax._src.compiler", "backend_compile_and_load")
def _compile(original: Original, backend: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
    name = str(module.operation.attributes["sym_name"]).strip('"')
    with supervisor.compiling("jax", f"function {name}"):
        return original(backend, module, *args, **kwargs)


@wraps("jax._src.compilation_cache", "get_file_cache", optional=True)
def _confine(original: Original, path: Any) -> Any:
    """`jax.config.update` outranks the variable."""
    if not in_workspace(str(path)):
        supervisor.tell("redirected", what=f"jax_compilation_cache_dir={path}")
        path = os.environ["JAX_COMPILATION_CACHE_DIR"]
    return original(path)


@wraps("jax._src.lru_cache", "LRUCache.put")
def _write_atomically(original: Original, cache: Any, key: str, value: bytes) -> None:
    """`LRUCache.put` (JAX 0.10) writes in place, and then never replaces what it finds."""
    draft = f"{os.urandom(8).hex()}.tmp."
    with supervisor.writing():
        original(cache, draft, value)
        for path in list(cache.path.glob(f"{draft}*")):
            os.replace(path, cache.path / path.name.replace(draft, key))
