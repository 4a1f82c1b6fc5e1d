"""Lets functions that were compiled in different processes be linked with each other.

Stock Numba (0.61 to 0.68) compiles a whole file again after any edit, and so seldom has to.
"""

from __future__ import annotations

import functools
import itertools
import os
import sys
from typing import Any

from ...hooks import Call, Kind, hook


@hook(
    Kind.KEY,
    "numba.core.bytecode",
    "FunctionIdentity.from_function(cls, pyfunc) -> FunctionIdentity",
)
def _number_apart(call: Call, cls: Any) -> Any:
    """A function's symbols are told apart by its number, and each process counts from 1. So
    `nanmin` from one process would be linked in place of `nanmax` from another.
    """
    cls._unique_ids = _numbers_of(os.getpid())
    return call()


@functools.cache
def _numbers_of(process: int) -> itertools.count[int]:
    return itertools.count(int.from_bytes(os.urandom(7), "big"))


def prepare_for_callers(loaded: Any) -> None:
    """`CompileResult._rebuild` leaves out two things that a compile does for later callers."""
    if not hasattr(loaded, "fndesc"):  # the loop around a `guvectorize`
        return
    library, context = loaded.library, loaded.target_context
    # Or a caller that is cached would not start the threads of a parallel function that it calls.
    getattr(library, "_reload_init", set()).update(loaded.reload_init or ())
    if isinstance(kind := loaded.signature.return_type, sys.modules["numba"].types.Generator):
        descriptor = sys.modules["numba.core.generators"].GeneratorDescriptor
        step = descriptor.from_generator_fndesc(None, loaded.fndesc, kind, context.mangler)
        context.insert_generator(kind, step, [library])
