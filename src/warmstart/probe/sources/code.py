"""What a piece of Python does and refers to, without its comments, docstrings or line numbers."""

from __future__ import annotations

import dis
import functools
import hashlib
import sys
from importlib.machinery import ModuleSpec
from types import CodeType
from typing import Any, NamedTuple

from .ownership import namespace

_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")


class Import(NamedTuple):
    name: str  # with the dots of a relative import
    members: tuple[str, ...]


class Summary(NamedTuple):
    """It takes in the functions, classes and comprehensions that are nested in the code."""

    digest: str
    globals: list[str]
    names: list[str]  # attributes, and strings, which may name one
    imports: list[Import]
    assigned: list[str]  # variables of its closure


@functools.cache
def summarise(code: CodeType) -> Summary:
    found = Summary("", [], [], [], [])
    steps: list[Any] = []
    for step in dis.get_instructions(code):
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if isinstance(value, CodeType):
            inner = summarise(value)
            value = inner.digest
            for ours, theirs in zip(found[1:], inner[1:]):
                ours.extend(theirs)  # type: ignore[attr-defined]
        elif step.opname in _GLOBALS:
            found.globals.append(value)
        elif step.opname in _ATTRIBUTES or step.opcode in dis.hasconst:
            words = value if isinstance(value, tuple) else (value,)
            found.names.extend(word for word in words if isinstance(word, str))
        elif step.opname == "IMPORT_NAME":
            (_, level), (_, members) = steps[-2:]
            found.imports.append(Import("." * level + value, members or ()))
        elif step.opname == "STORE_DEREF":
            found.assigned.append(value)
        if isinstance(value, frozenset):
            value = sorted(map(ascii, value))
        if step.opname not in ("NOP", "EXTENDED_ARG"):
            steps.append((step.opname, value))
    shape = code.co_varnames, code.co_argcount, code.co_kwonlyargcount, code.co_flags
    described = ascii([steps, shape, getattr(code, "co_exceptiontable", b"")])
    return found._replace(digest=hashlib.sha256(described.encode()).hexdigest())


def find_module(name: str) -> ModuleSpec | None:
    """As an import would, but without running the module or the packages above it."""
    parent = name.rpartition(".")[0]
    path = None
    if parent:
        above = namespace(sys.modules.get(parent)).get("__spec__") or find_module(parent)
        if not (path := above.submodule_search_locations if above else None):
            return None
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    try:
        return next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
    except (ImportError, KeyError):  # a namespace package looks for its parent among the imported
        return None
