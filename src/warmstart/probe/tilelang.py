"""TileLang. Written from the source of 0.1.16, and not run on a GPU."""

from __future__ import annotations

from typing import Any

from . import supervisor
from .patches import Original, wraps


@wraps("tilelang.cache.kernel_cache", "KernelCache._load_kernel_from_disk")
def _look_up(original: Original, *args: Any, **kwargs: Any) -> Any:
    return supervisor.look_up(lambda: original(*args, **kwargs), lambda found: found is not None)


@wraps("tilelang.jit.kernel", "JITKernel._compile_and_create_adapter")
def _compile(original: Original, kernel: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
    name = (getattr(function, "attrs", None) or {}).get("global_symbol", "unnamed")
    with supervisor.compiling("tilelang", f"kernel {name}"):
        return original(kernel, function, *args, **kwargs)
