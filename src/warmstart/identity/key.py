"""Factors, and the key that they make."""

import fnmatch
import json
import os
import re
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
from blake3 import blake3

from warmstart.identity.secrets import factor_for_hashing, for_store
from warmstart.probe.secrets import may_be_secret, may_store

# Names are `kind` or `kind:name`, such as `cpu`, `package:torch` or `option:--dtype`.
Factors = dict[str, str]

_LONGEST = 300
_SURROGATE = re.compile("[\ud800-\udfff]")
_is_hash = re.compile("#[0-9a-f]{32}").fullmatch
_hash_at_end = re.compile("(?:^| )(#[0-9a-f]{32})$").search


class Key(msgspec.Struct, frozen=True):
    factors: Mapping[str, str]  # safe to store and to show
    digest: str
    _hashed: Mapping[str, str] = {}  # what the digest is of

    @classmethod
    def of(cls, factors: Mapping[str, str], ignore: Collection[str] = ()) -> "Key":
        kept = {
            as_text(name): _as_hashed(name, value)
            for name, value in sorted(factors.items())
            if not any(_matches(name, pattern) for pattern in ignore)
        }
        digest = blake3(json.dumps(kept, sort_keys=True).encode()).hexdigest(16)
        return cls(conceal(kept), digest, kept)

    def plus(self, name: str, value: str) -> "Key":
        return Key.of({**self._hashed, name: value})

    def __str__(self) -> str:
        return self.digest[:12]

    def __repr__(self) -> str:
        return f"Key({self.digest})"


def conceal(factors: Mapping[str, str]) -> Factors:
    """Each value that is not plainly harmless becomes a hash, after what can be shown of it.

    It suits factors from a manifest too, which may show more than is shown today.
    """
    return {name: _concealed(name, value) for name, value in factors.items()}


def hash_of(value: str) -> str:
    """The same for a value and for its concealed form."""
    return found[1] if (found := _hash_at_end(value)) else fingerprint(value.encode())


def without_hash(value: str) -> str:
    return value[: found.start()] if (found := _hash_at_end(value)) else value


def fingerprint(content: bytes) -> str:
    return f"#{blake3(content).hexdigest(16)}"


def file_fingerprint(path: Path) -> str:
    try:
        return fingerprint(path.read_bytes())
    except OSError:
        return "unreadable"  # the command will say so itself


def _concealed(name: str, value: str) -> str:
    kind = name.partition(":")[0]
    if _hash_at_end(value):
        return value
    if kind == "command":
        try:
            words = shlex.split(value)
        except ValueError:
            return hash_of(value)
        shown = for_store(words)
        return value if shown == words else f"{shlex.join(shown)} {hash_of(value)}"
    if kind in ("option", "env"):
        return value if may_store(name, value) else hash_of(value)
    return hash_of(value) if kind == "key" and may_be_secret(name, value) else value


def _matches(name: str, pattern: str) -> bool:
    """`option:--seed` answers to that, to `--seed` and to `seed`, and to wildcards of each."""
    short = name.partition(":")[2] or name
    return any(fnmatch.fnmatchcase(form, pattern) for form in (name, short, short.lstrip("-")))


def _as_hashed(name: str, value: str) -> str:
    """A password does not count at all: a reader could test guesses against any hash of it."""
    if _is_hash(value):
        return value
    kind = name.partition(":")[0]
    if kind in ("command", "option", "env"):
        value = factor_for_hashing(name, value)
    if len(value) > _LONGEST or _SURROGATE.search(value):
        return fingerprint(os.fsencode(value))
    return value


def as_text(name: str) -> str:
    """A file's name may not be UTF-8, which JSON requires."""
    return os.fsencode(name).decode(errors="backslashreplace")
