"""Reads what an object holds, without running any of the program's own code."""

from __future__ import annotations

import contextlib
import contextvars
import copyreg
import enum
import functools
import gc
import hashlib
import marshal
import threading
import weakref
from collections.abc import Callable
from types import MappingProxyType
from typing import Any

from .ownership import is_a, is_framework, is_python, namespace

ATOMS = (type(None), bool, int, float, complex, str, type(...), range)
# To hash a larger array at each lookup would cost more than most compiles.
LARGEST_CONSTANT = 64_000_000
# A container of more, such as a vocabulary, is tried as plain data, which is 30 times as fast.
_MANY = 1000
_DEEPEST_DATA = 3
_PICKLING = {"__reduce__", "__reduce_ex__", "__getstate__", "__getnewargs__", "__getattr__"}

# Python's own holders of values, which it cannot pickle.
_READERS: dict[type, Callable[[Any], object]] = {
    **dict.fromkeys(
        (MappingProxyType, type({}.keys()), type({}.values()), type({}.items())), gc.get_referents
    ),
    functools.cached_property: lambda descriptor: descriptor.func,  # noqa: TID251
    weakref.ref: weakref.ref.__call__,
    contextvars.ContextVar: lambda variable: (variable.get(None), gc.get_referents(variable)),
    threading.local: lambda local: threading.local.__getattribute__(local, "__dict__"),
}


class Opaque(Exception):
    """An object whose content cannot be told. The message says which."""


def check_size(size: int) -> None:
    if size > LARGEST_CONSTANT:
        raise Opaque("an array of over 64 MB")


def is_data(value: Any, depth: int = 0) -> bool:
    """As opposed to code, and to the objects in which a framework keeps its own state."""
    if is_a(value, tuple, list, set, frozenset, dict):
        inner = [*value.items()] if is_a(value, dict) else [*value]
        return depth < _DEEPEST_DATA and all(is_data(each, depth + 1) for each in inner)
    return is_a(value, *ATOMS, bytes, enum.Enum) or hasattr(type(value), "__array__")


def _memoized(function: Any) -> object:
    """What it has remembered may have come from anywhere."""
    state, held = namespace(function), list[object]()
    for each in gc.get_referents(function):
        if type(each) is dict and each is not state:
            held += [item for item in each.items() if type(item[1]).__name__ != "_lru_list_elem"]
        elif each is not state:
            held.append(each)
    return tuple(held)


def items(container: list[object] | dict[object, object] | set[object]) -> object:
    if len(container) > _MANY:
        with contextlib.suppress(ValueError):
            return marshal.dumps(container, 2)  # later versions tell which strings are interned
    return tuple(container.items() if isinstance(container, dict) else container)


def content(value: Any) -> object:
    kind, state = type(value), namespace(value)
    if kind is functools._lru_cache_wrapper:
        return _memoized(value)
    for holder, read in _READERS.items():
        if is_a(value, holder):
            return read(value)
    with contextlib.suppress(TypeError, ValueError, BufferError):
        # Objects would be addresses, and NumPy's times would lack their unit.
        is_time = kind.__name__ in ("datetime64", "timedelta64")
        if "O" not in (array := memoryview(value)).format and not is_time:
            check_size(array.nbytes)
            return array.format, array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    own = [base for base in kind.__mro__ if not is_framework(base.__module__)]
    if state and any(_PICKLING & vars(base).keys() for base in own):
        bases = [base for base in (dict, int, float, str) if is_a(value, base)]
        plain = [dict.copy(value) if base is dict else base.__repr__(value) for base in bases]
        return state, plain, gc.get_referents(value)
    try:
        reducer = copyreg.dispatch_table.get(kind)
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(2)
    except Exception:
        if "__wrapped__" in state or is_python(kind.__module__):  # a lock, a file
            return state.get("__wrapped__")
        raise Opaque(f"a {kind.__name__}, whose content is hidden") from None
    if isinstance(reduced, str):
        return reduced, state.get("__wrapped__")
    return (*reduced[:3], *(list(each or ()) for each in reduced[3:5]))


def order(value: Any) -> str:
    """For the members of a set, whose own order is new in every process."""
    if type(value) in (*ATOMS, bytes):
        return ascii(value)
    if is_a(value, tuple, frozenset):
        return "".join(sorted(map(order, value)))
    if is_a(value, type) or is_framework(type(value).__module__):
        name = getattr(value, "__qualname__", None) or getattr(value, "name", None)
        return str(name or repr(value).partition(" at 0x")[0])
    state = [each for each in namespace(value).values() if type(each) in ATOMS]
    return f"{type(value).__name__}{state!a}"
