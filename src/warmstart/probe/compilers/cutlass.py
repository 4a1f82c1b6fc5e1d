"""CuTeDSL. Written from the source of 4.9, and not run on a GPU. It never caches `cute.compile`.

Its key is a hash of the whole traced module, so it needs no source digest.
"""

from __future__ import annotations

import threading
from typing import Any

from .. import supervisor
from ..hooks import Call, Kind, hook
from ..records import Cache, Compiler

COMPILER = Compiler(
    caches=(Cache("CUTE_DSL_CACHE_DIR", "cache/cutedsl"),),
    factors=("(?:CUTE_DSL|CUTLASS)_.*",),
    needs=("package:nvidia-cutlass.*",),
    uses=("cuda",),
    libraries=("/_cutlass_ir",),
    too_late=lambda: "cutlass",
)


class _Thread(threading.local):
    kernel = "unnamed"


_thread = _Thread()


@hook(
    Kind.GATE,
    "cutlass.base_dsl.dsl",
    """BaseDSL.compile_and_cache(
        self, module, module_hash, function_name, pipeline, sig, no_cache, no_jit_engine, func_type,
        extra_link_libs, full_args, full_kwargs, dynamic_args, dynamic_kwargs,
        original_function_name, funcBody, adapted_args,
    ) -> JitCompiledFunction""",
)
def _gate(call: Call, function_name: str) -> Any:
    _thread.kernel = function_name
    with supervisor.gate():
        return call()


@hook(
    Kind.COMPILE,
    "cutlass.base_dsl.compiler",
    """Compiler.compile(
        self, module, pipeline, arch, enable_debug_info, enable_verifier, remark_filter,
        warnings_filter, remark_output, collect_compiler_diagnostics, warnings_as_errors,
    )""",
)
def _compile(call: Call) -> Any:
    with supervisor.compiling("cutedsl", f"kernel {_thread.kernel}"):
        return call()
