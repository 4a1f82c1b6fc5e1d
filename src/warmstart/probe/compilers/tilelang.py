"""TileLang. Written from the source of 0.1.16, and not run on a GPU.

Its key is a hash of the whole traced function, so it needs no source digest.
"""

from __future__ import annotations

from typing import Any

from .. import supervisor
from ..hooks import Call, Kind, hook
from ..records import Cache, Compiler

COMPILER = Compiler(
    caches=(Cache("TILELANG_CACHE_DIR", "cache/tilelang"),),
    factors=("TILELANG_.*",),
    excluded=(".staging",),
    libraries=("/libtilelang",),
    too_late=lambda: "tilelang",
)


@hook(
    Kind.GATE,
    "tilelang.cache.kernel_cache",
    """KernelCache._load_kernel_from_disk(
        self, key, backend_context, out_idx, pass_configs, compile_flags, func, verbose
    ) -> JITKernel | None""",
)
def _look_up(call: Call) -> Any:
    return supervisor.look_up(call, lambda found: found is not None)


@hook(
    Kind.COMPILE,
    "tilelang.jit.kernel",
    "JITKernel._compile_and_create_adapter(self, tilelang_func, out_idx) -> BaseKernelAdapter",
)
def _compile(call: Call, tilelang_func: Any) -> Any:
    name = (getattr(tilelang_func, "attrs", None) or {}).get("global_symbol", "unnamed")
    with supervisor.compiling("tilelang", f"kernel {name}"):
        return call()
