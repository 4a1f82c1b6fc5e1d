"""CuTeDSL, and the caches that FlashAttention 4 and QuACK keep of what it compiles for them.

Its key is a hash of the whole traced module, so it needs no source digest. It caches a function
that is called, and never one that is given to `cute.compile`. Nor do we: that hash leaves out the
checks of arguments that `--enable-tvm-ffi` builds in.
"""

from __future__ import annotations

import contextlib
import glob
import threading
from typing import Any

from .. import caches, supervisor
from ..hooks import Call, Kind, hook
from ..records import CPU, Cache, Compiler

_CACHE = Cache("CUTE_DSL_CACHE_DIR", "cache/cutedsl")
# These two keep object files, with code for the host in them.
_OBJECTS = (*CPU, "package:(?:apache-tvm-ffi|torch)")
COMPILER = Compiler(
    caches=(
        _CACHE,
        Cache("FLASH_ATTENTION_CUTE_DSL_CACHE_DIR", "cache/flash-attention", needs=_OBJECTS),
        Cache("QUACK_CACHE_DIR", "cache/quack", needs=_OBJECTS),
    ),
    factors=("(?:CUTE_DSL|CUTLASS)_.*",),
    needs=("package:nvidia-cutlass.*",),
    uses=("cuda",),
    defaults={"FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": "1"},
    libraries=("/_cutlass_ir",),
    too_late=lambda: "cutlass",
)


class _Thread(threading.local):
    kernel = "unnamed"
    uncached: str | None = None


_thread = _Thread()


@hook(
    Kind.GATE,
    "cutlass.base_dsl.dsl",
    """BaseDSL.compile_and_cache(
        self, module, module_hash, function_name, pipeline, sig, no_cache, no_jit_engine, func_type,
        extra_link_libs, full_args, full_kwargs, dynamic_args, dynamic_kwargs,
        original_function_name, funcBody, adapted_args, args_spec,
    ) -> JitCompiledFunction""",
)
def _look_up(
    call: Call, self: Any, module: Any, module_hash: Any, function_name: str, no_cache: bool
) -> Any:
    _thread.kernel, _thread.uncached = function_name, None
    if no_cache:
        _thread.uncached = module_hash or self.get_module_hash(module, function_name)
    else:
        folder = caches.folder(_CACHE)
        pattern = f"{glob.escape(folder)}/*{module_hash}*"
        supervisor.look_up(lambda: glob.glob(pattern), at=f"{folder}/{module_hash}")
    with contextlib.nullcontext() if no_cache else supervisor.gate():
        return call()


@hook(
    Kind.COMPILE,
    "cutlass.base_dsl.compiler",
    """Compiler.compile(
        self, module, pipeline, arch, enable_debug_info, enable_verifier, remark_filter,
        warnings_filter, remark_output, collect_compiler_diagnostics, warnings_as_errors,
        cuda_toolkit,
    )""",
)
def _compile(call: Call) -> Any:
    with supervisor.compiling("cutedsl", f"kernel {_thread.kernel}", _thread.uncached):
        return call()
