"""Factors, and the key that they make."""

import fnmatch
import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
from blake3 import blake3

from warmstart.probe.settings import may_be_secret

# Names are `kind` or `kind:name`, such as `cpu`, `package:torch` or `option:--dtype`.
Factors = dict[str, str]

# A longer value is a program or a template: no use in a table, and a place for a secret to hide.
_LONGEST_SHOWN = 300
_SURROGATE = re.compile("[\ud800-\udfff]")


class Key(msgspec.Struct, frozen=True):
    factors: Mapping[str, str]  # safe to store and to show
    digest: str

    @classmethod
    def of(cls, factors: Mapping[str, str], ignore: Collection[str] = ()) -> "Key":
        kept = {
            _text(name): _shown(name, value)
            for name, value in sorted(factors.items())
            if not any(_matches(name, pattern) for pattern in ignore)
        }
        return cls(kept, blake3(json.dumps(kept, sort_keys=True).encode()).hexdigest(16))

    def plus(self, name: str, value: str) -> "Key":
        return Key.of({**self.factors, name: value})

    def __str__(self) -> str:
        return self.digest[:12]


def fingerprint(content: bytes) -> str:
    return f"#{blake3(content).hexdigest(16)}"


def file_fingerprint(path: Path) -> str:
    try:
        return fingerprint(path.read_bytes())
    except OSError:
        return "unreadable"  # the command will say so itself


def _matches(name: str, pattern: str) -> bool:
    """`option:--seed` answers to that, to `--seed` and to `seed`, and to wildcards of each."""
    short = name.partition(":")[2] or name
    return any(fnmatch.fnmatchcase(form, pattern) for form in (name, short, short.lstrip("-")))


def _shown(name: str, value: str) -> str:
    if re.fullmatch("#[0-9a-f]{32}", value):
        return value
    if may_be_secret(name, value) or len(value) > _LONGEST_SHOWN or _SURROGATE.search(value):
        return fingerprint(os.fsencode(value))
    return value


def _text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
