"""Tells the program's own code, installed or not, from that of Python and of the compilers."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from types import FunctionType

# These count by their versions, which are in the key.
_FRAMEWORKS = {
    *("torch", "functorch", "sympy", "triton", "vllm", "numba", "llvmlite", "numpy"),
    (__package__ or "").partition(".")[0],
}
_LIBRARY = os.path.dirname(os.__file__) + os.sep
# A framework's wrapper of a wrapper of a wrapper is as deep as any that we have seen.
_DEEPEST = 4


def is_framework(module: object) -> bool:
    """Takes a module's name. Python's own count too, but not a file that only shares a name."""
    top = module.partition(".")[0] if isinstance(module, str) else "builtins"
    if top in _FRAMEWORKS or top in sys.builtin_module_names:
        return True
    if top not in sys.modules:
        return top in getattr(sys, "stdlib_module_names", ())
    file = getattr(sys.modules[top], "__dict__", {}).get("__file__") or ""
    return top != "__main__" and file.startswith(_LIBRARY) and "-packages/" not in file


def is_own(value: object, depth: int = 0) -> bool:
    """Whether a function or class is the program's, or is a framework's wrapper of one that is."""
    while isinstance(value, (staticmethod, classmethod, functools.partial)):
        value = value.func if isinstance(value, functools.partial) else value.__func__
    if isinstance(value, FunctionType):
        if not is_framework(value.__globals__.get("__name__", "")):
            return True
        inner = [content for _, content in closure(value) if callable(content)]
    elif isinstance(value, type):
        if not is_framework(value.__module__) and value.__module__ in sys.modules:
            return True
        inner = [] if is_importable(value) else list(vars(value).values())
    else:
        return callable(value) and not is_framework(type(value).__module__)
    return depth < _DEEPEST and any(is_own(each, depth + 1) for each in inner)


def is_importable(cls: type) -> bool:
    """If not, it was made as the program ran, perhaps around the program's functions."""
    return getattr(sys.modules.get(cls.__module__), "__dict__", {}).get(cls.__name__) is cls


def closure(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents
