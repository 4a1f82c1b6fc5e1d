"""Turns a key into the same bytes in every process. Pickle records identity and order too."""

import dataclasses
import enum
import numbers
from collections.abc import Mapping, Set
from pathlib import PurePath


def encode_key(key: object) -> bytes:
    """Equal keys give equal bytes, so 1, 1.0 and True are one key, as in a dict."""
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
        return _join(b"t" if isinstance(key, tuple) else b"l", [*map(encode_key, key)])
    if isinstance(key, Set):
        return _join(b"u", sorted(map(encode_key, key)))
    if isinstance(key, Mapping):
        return _join(b"d", sorted(map(encode_key, key.items())))
    if isinstance(key, PurePath):
        return b"p" + bytes(key)
    kind = type(key)
    if isinstance(key, enum.Enum):
        return b"e" + encode_key((kind.__module__, kind.__qualname__, key.value))
    if dataclasses.is_dataclass(kind):
        values = [getattr(key, field.name) for field in dataclasses.fields(kind) if field.compare]
        return b"c" + encode_key((kind.__module__, kind.__qualname__, values))
    raise TypeError(
        f"a {kind.__qualname__} is not the same in every process, so it cannot be in a key; "
        "use strings, numbers, bytes, enums, dataclasses and containers of those"
    )


def _join(tag: bytes, parts: list[bytes]) -> bytes:
    return tag + b"".join(b"%d:%b" % (len(part), part) for part in parts)
