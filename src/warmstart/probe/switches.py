"""The speed-ups that `--without` turns off. The larger ones have a flag each."""

from __future__ import annotations

import os

from . import variables

NAMES = (
    *("dataclasses", "transformers-scan", "gc-pause", "gc-freeze", "stack"),
    *("compiler-tests", "headers", "hold-back"),
)


def is_on(name: str) -> bool:
    return name not in os.environ.get(variables.WITHOUT, "").split()
