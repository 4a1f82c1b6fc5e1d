"""AMD's FlyDSL. Written from its source, and not run.

AITER points it at a cache of installed kernels, so to move that would hide them.
"""

from __future__ import annotations

from typing import Any

from .. import messages, supervisor
from ..hooks import Call, Kind, hook
from ..records import Compiler

COMPILER = Compiler(caches=())


@hook(
    Kind.COMPILE,
    "flydsl.compiler.jit_function",
    "MlirCompiler.compile(cls, asm, func_name, config) -> Module",
)
def _compile(call: Call) -> Any:
    with supervisor.compiling("flydsl", f"kernel {call.arguments.get('func_name', 'unnamed')}"):
        supervisor.tell(messages.CacheOutside("flydsl", "FLYDSL_RUNTIME_CACHE_DIR"))
        return call()
