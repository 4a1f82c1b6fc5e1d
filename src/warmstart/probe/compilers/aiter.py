"""AMD's AITER. Written from its source, and not run.

It builds into the folder that holds its installed kernels, so to move that would hide them.
"""

from __future__ import annotations

from typing import Any

from .. import messages, supervisor
from ..hooks import Call, Kind, hook
from ..records import Compiler

COMPILER = Compiler(caches=())


@hook(
    Kind.COMPILE,
    "aiter.jit.core",
    """build_module(
        md_name, srcs, flags_extra_cc, flags_extra_hip, flags_extra_hip_per_source, blob_gen_cmd,
        extra_include, extra_ldflags, verbose, is_python_module, is_standalone, torch_exclude,
        third_party, hipify, prebuild, prefer_hipcc,
    )""",
)
def _build(call: Call, md_name: str) -> Any:
    with supervisor.compiling("aiter", f"module {md_name}"):
        supervisor.tell(messages.CacheOutside("aiter", "beside its installed kernels"))
        return call()
