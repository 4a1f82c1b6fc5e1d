"""What `doctor` runs in the command's Python. The hooks themselves report what does not fit."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable

from . import catalogue, hooks, imports, messages, startup, supervisor


def main() -> None:
    """Import each framework and each module that is hooked, then compile something small."""
    present = [name for name in sorted(startup.FRAMEWORKS) if importlib.util.find_spec(name)]
    loaded = [name for name in present if _import(name)]
    for name in imports.awaited():
        if name.partition(".")[0] in sys.modules and hooks.exists(name):
            _import(name)
    for name in loaded:
        supervisor.tell(messages.FrameworkTried(name))
        if name in catalogue.COMPILERS:
            _try(f"compile with {name}", catalogue.COMPILERS[name].trial)


def _import(name: str) -> bool:
    return _try(f"import {name}", functools.partial(importlib.import_module, name))


def _try(what: str, action: Callable[[], object]) -> bool:
    try:
        action()
    except Exception as error:
        supervisor.tell(messages.TrialFailed(f"{what} ({type(error).__name__})"))
        return False
    return True
