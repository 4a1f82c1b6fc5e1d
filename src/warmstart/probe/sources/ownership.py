"""Tells the program's own code, installed or not, from that of Python and of the compilers."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any, TypeVar

Holder = TypeVar("Holder", bound="dict[Any, Any] | list[Any]")

# These count by their versions, which are in the key.
_FRAMEWORKS = {
    *("torch", "functorch", "sympy", "triton", "vllm", "numba", "llvmlite", "numpy", "scipy"),
    (__package__ or "").partition(".")[0],
}
_LIBRARY = os.path.dirname(os.__file__) + os.sep
# A framework's wrapper of a wrapper of a wrapper is as deep as any that we have seen.
_DEEPEST = 4


def is_a(value: object, *kinds: type) -> bool:
    """`isinstance` would ask for its `__class__`, and so wake a lazy proxy."""
    return issubclass(type(value), kinds)


def namespace(value: object) -> dict[str, Any]:
    """`vars` would wake a lazy module."""
    try:
        found: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found


def is_python(module: object) -> bool:
    """Takes a module's name. A file that only shares its name with one of Python's is not."""
    top = module.partition(".")[0] if isinstance(module, str) else "builtins"
    if top in sys.builtin_module_names:
        return True
    if top not in sys.modules:
        return top in getattr(sys, "stdlib_module_names", ())
    file = namespace(sys.modules[top]).get("__file__") or ""
    return top != "__main__" and file.startswith(_LIBRARY) and "-packages/" not in file


def is_framework(module: object) -> bool:
    """Takes a module's name. Python's own count too."""
    return str(module).partition(".")[0] in _FRAMEWORKS or is_python(module)


def is_own(value: Any, depth: int = 0) -> bool:
    """Whether a function or class is the program's, or is a framework's wrapper of one that is."""
    while is_a(value, staticmethod, classmethod, MethodType, functools.partial):
        value = value.func if is_a(value, functools.partial) else value.__func__
    if is_a(value, FunctionType):
        if not is_framework(value.__globals__.get("__name__")):  # what PyTorch generates has none
            return True
        if not value.__closure__:
            return False
        inner = [content for _, content in closure(value) if callable(content)]
    elif is_a(value, type):
        if not is_framework(value.__module__) and value.__module__ in sys.modules:
            return True
        inner = [] if is_importable(value) else list(vars(value).values())
    else:
        return callable(value) and not is_framework(type(value).__module__)
    return depth < _DEEPEST and any(is_own(each, depth + 1) for each in inner)


def own_code(value: Any, depth: int = 0) -> Iterator[object]:
    """The program's functions and classes within a value, without the data that is beside them."""
    inner: Any = ()
    if is_a(value, list, tuple, dict):
        inner = value.values() if is_a(value, dict) else value
    elif is_a(value, MethodType):
        inner = value.__func__, value.__self__
    elif is_a(value, functools.partial):
        inner = value.func, value.args, value.keywords
    elif is_a(value, FunctionType) and is_framework(value.__globals__.get("__name__")):
        inner = [content for _, content in closure(value) if callable(content)]
    elif is_a(value, FunctionType, type):
        yield from filter(is_own, [value])
    elif is_own(type(value)):
        yield type(value)
        inner = namespace(value).values()
    for each in list(inner) if depth < _DEEPEST else ():
        yield from own_code(each, depth + 1)


def is_importable(cls: type) -> bool:
    """If not, it was made as the program ran, perhaps around the program's functions."""
    return namespace(sys.modules.get(cls.__module__)).get(cls.__name__) is cls


def closure(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents


def until_exit(holder: Holder) -> Holder:
    """For a cache of a framework's objects. They would otherwise outlast its modules as Python
    exits, and their finalizers would print errors.
    """
    atexit.register(holder.clear)
    return holder
