"""llvmlite, through which Numba compiles. A program may set LLVM up before it imports Numba."""

from __future__ import annotations

from typing import Any

from ..hooks import Call, Kind, hook
from ..records import Compiler
from ..sources import note_registration

COMPILER = Compiler(caches=())


@hook(Kind.KEY, "llvmlite.binding.options", "set_option(name, option)")
def _note_option(call: Call, option: str) -> Any:
    note_registration("llvmlite", option)
    return call()
