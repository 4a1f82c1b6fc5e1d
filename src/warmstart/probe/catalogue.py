"""The records of all the compilers, and pointing their caches into the workspace."""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys

from . import caches, compilers, supervisor, variables
from .records import Compiler

COMPILERS: dict[str, Compiler] = {
    module.name: importlib.import_module(f".{module.name}", compilers.__name__).COMPILER
    for module in reversed([*pkgutil.iter_modules(compilers.__path__)])  # so vLLM is named first
}
CACHES = [cache for compiler in COMPILERS.values() for cache in compiler.caches]
FOLDERS = {cache.variable: cache.folder for cache in CACHES}
ALWAYS_MOVED = {cache.variable: cache.folder for cache in CACHES if cache.is_moved}
DEFAULTS = {name: value for each in COMPILERS.values() for name, value in each.defaults.items()}


def of_all(field: str) -> list[str]:
    """One of the records' lists of patterns, for all compilers together."""
    return [pattern for compiler in COMPILERS.values() for pattern in getattr(compiler, field)]


def too_late() -> list[str]:
    """What would stay where it is, if this process moved to another workspace now."""
    records = [record for name, record in COMPILERS.items() if name in sys.modules]
    return [late for record in records if (late := record.too_late())]


def confine() -> None:
    """Before a framework loads, undo what a wrapper script or the program did to the variables."""
    # Inductor's workers are told where to write by their parent, and must obey it.
    if not caches.has_workspace() or "compile_worker" in sys.argv[0]:
        return
    for name, setting in DEFAULTS.items():
        os.environ.setdefault(name, setting)
    for cache in CACHES:
        value, default = os.environ.get(cache.variable), caches.folder(cache)
        if not cache.is_moved:
            continue
        if value and not caches.in_workspace(value):
            os.environ[variables.REPLACED + cache.variable] = value
            supervisor.tell("redirected", what=f"{cache.variable}={value}")
        elif value and os.path.dirname(value) != os.path.dirname(default):
            continue  # a framework's own choice within the workspace
        os.environ[cache.variable] = default
