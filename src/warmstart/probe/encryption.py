"""Makes a cache entry unreadable to whoever lacks what it was compiled from.

Numba and JAX write a function's arrays and strings into its code, as a grammar does a schema's. The
keys are hashes of all of that, and so only a program that has the same data can work one out. The
key encrypts the entry, and the store sees only a hash of it. The cipher is SHAKE-256 as a key
stream, since the probe has the standard library alone. The store's own hashes guard against damage.
"""

from __future__ import annotations

import hashlib
import os

_NONCE = 16


def public_name(key: str) -> str:
    return hashlib.sha256(f"name {key}".encode()).hexdigest()


def encrypt(key: str, content: bytes) -> bytes:
    nonce = os.urandom(_NONCE)
    return nonce + _with_stream(key, nonce, content)


def decrypt(key: str, content: bytes) -> bytes:
    return _with_stream(key, content[:_NONCE], content[_NONCE:])


def _with_stream(key: str, nonce: bytes, content: bytes) -> bytes:
    stream = hashlib.shake_256(b"stream " + nonce + key.encode()).digest(len(content))
    mixed = int.from_bytes(content, "little") ^ int.from_bytes(stream, "little")
    return mixed.to_bytes(len(content), "little")
