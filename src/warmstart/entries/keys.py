"""Turns a key into the same bytes in every process. Pickle records identity and order too."""

import dataclasses
import enum
import numbers
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Set
from pathlib import PurePath
from types import FunctionType

from warmstart.probe.sources.ownership import is_python


def encode_key(key: object, *, keeps_order: bool = False) -> bytes:
    """Only equal keys give equal bytes. 1, 1.0 and True are one key, as in a dict.

    If it `keeps_order`, equal dicts in another order differ, as they do to a function.
    """

    def each_of(parts: Iterable[object]) -> list[bytes]:
        return [encode_key(part, keeps_order=keeps_order) for part in parts]

    kind = type(key)
    if _has_own_equality(kind):
        raise TypeError(f"a {kind.__qualname__} has an `__eq__` of its own, so it cannot be a key")
    if isinstance(key, str):
        return b"s" + key.encode("utf-8", "surrogatepass")
    if isinstance(key, bytes | bytearray):
        return b"b" + bytes(key)
    if key is None:
        return b"n"
    if isinstance(key, numbers.Integral) or (isinstance(key, float) and key.is_integer()):
        return b"i%x" % int(key)
    if isinstance(key, float):
        return b"f" + key.hex().encode()
    if isinstance(key, tuple | list):
        return _join(b"t" if isinstance(key, tuple) else b"l", each_of(key))
    if isinstance(key, Set):
        return _join(b"u", sorted(each_of(key)))
    if isinstance(key, OrderedDict) or (keeps_order and isinstance(key, Mapping)):
        return _join(b"o", each_of(key.items()))
    if isinstance(key, Mapping):
        return _join(b"d", sorted(each_of(key.items())))
    if isinstance(key, PurePath):
        return b"p" + bytes(key)
    if isinstance(key, enum.Enum):
        return b"e" + encode_key((kind.__module__, kind.__qualname__, key.value))
    if dataclasses.is_dataclass(kind) and _compares_fields(kind):
        values = [getattr(key, field.name) for field in dataclasses.fields(kind) if field.compare]
        described = kind.__module__, kind.__qualname__, values
        return b"c" + encode_key(described, keeps_order=keeps_order)
    raise TypeError(
        f"a {kind.__qualname__} is not the same in every process, so it cannot be in a key; "
        "use strings, numbers, bytes, enums, dataclasses with `eq`, and containers of those"
    )


def _has_own_equality(kind: type) -> bool:
    """One that the program has written, and that may compare more than is encoded."""
    method = kind.__eq__
    if not isinstance(method, FunctionType) or is_python(method.__globals__.get("__name__")):
        return False
    return not (dataclasses.is_dataclass(kind) and method.__code__.co_filename.startswith("<str"))


def _compares_fields(kind: type) -> bool:
    """With `eq=False`, two instances differ whatever their fields are."""
    return isinstance(kind.__eq__, FunctionType)


def _join(tag: bytes, parts: list[bytes]) -> bytes:
    return tag + b"".join(b"%d:%b" % (len(part), part) for part in parts)
