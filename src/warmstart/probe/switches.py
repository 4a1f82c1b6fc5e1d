"""The speed-ups that `--without` turns off. The larger ones have a flag each."""

from __future__ import annotations

import os

from . import variables

NAMES = "gc-pause", "gc-freeze", "stack", "compiler-tests", "headers"


def is_on(name: str) -> bool:
    return name not in os.environ.get(variables.WITHOUT, "").split()
