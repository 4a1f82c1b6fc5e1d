"""What a compiler's modules held when they had been imported, to tell what a program replaced."""

from __future__ import annotations

import contextlib
import functools
import operator
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from .code import literals_in
from .objects import is_data
from .ownership import is_a, is_own, namespace, until_exit
from .reads import is_same

_NOTED = {bool, int, float, str, tuple, list, dict, set, frozenset, FunctionType}
# The walk takes the entries of these for just the operators that a graph has.
_is_by_operator = re.compile("decomp|lowerings").search


class _Original(NamedTuple):
    """Of a module, or of a class or a table in it."""

    name: str  # of the class or table
    is_table: bool
    members: Mapping[Any, object]
    copy: dict[Any, object]


_wanted: list[Callable[[str], bool]] = []
_noted: set[str] = set()
_tables: set[int] = set()  # a module may have imported another's
_originals: dict[str, list[_Original]] = until_exit({})
# By module, its lists and sets of plain data: the name of each, itself, and a copy.
_collections: dict[str, list[tuple[str, Any, Any]]] = until_exit({})


def keep_for(is_wanted: Callable[[str], bool]) -> None:
    _wanted.append(is_wanted)


def note() -> None:
    """Call it when the import of a framework's module has ended, with all that it imports."""
    _noted.update(names := sys.modules.keys() - _noted)
    for name in sorted(names):
        module = sys.modules.get(name)
        if type(module) is ModuleType and any(is_wanted(name) for is_wanted in _wanted):
            _originals[name] = [part for part in _parts_of(name, vars(module)) if part.copy]
            _collections[name] = [
                (each, value, value.copy())
                for each, value in vars(module).copy().items()
                if type(value) in (list, set) and value and each[:2] != "__" and is_data(value)
            ]


def note_late() -> None:
    """For modules that were imported before the probe. A constant that is a literal in a module's
    source was that, whatever the program has made of it since.
    """
    before = set(_originals)
    note()
    for module in _originals.keys() - before:
        literals = _literals_of(sys.modules[module])
        for part in _originals[module]:
            for name in part.copy:
                if not part.is_table and (part.name, name) in literals:
                    part.copy[name] = literals[part.name, name]


def _literals_of(module: ModuleType) -> dict[tuple[str, str], object]:
    """By the name of a class, or none, and a name in it."""
    try:
        code = module.__loader__.get_code(module.__name__)  # type: ignore[union-attr]
    except (AttributeError, ImportError, OSError):
        code = None
    if code is None:
        return {}
    bodies = {"": code}
    for each in code.co_consts:
        if isinstance(each, CodeType) and is_a(vars(module).get(each.co_name), type):
            bodies[each.co_name] = each
    return {
        (owner, name): value
        for owner, body in bodies.items()
        for name, value in literals_in(body).items()
    }


def replaced_in(module: str) -> Iterator[tuple[str, object]]:
    """The constants, collections and entries of tables that have other values now, and the
    functions in whose place is another of the framework's.

    What the framework's own source changes is its state, and no constant.
    """
    for original in _originals.get(module, ()):
        now = original.members.get
        for key in [key for key, was in original.copy.items() if now(key) is not was]:
            value = now(key)
            is_constant = original.name.isupper() or not original.is_table
            change = _change(original.copy[key], value) if is_constant else None
            if change and not _is_state(module, original.name if original.is_table else key):
                yield f"{module}.{original.name}.{key!a}", change
            elif original.is_table and is_own(value):
                yield f"{module}.{original.name}", value
    for name, value, was in _collections.get(module, ()):
        is_as_it_was = len(value) == len(was) and all(map(operator.is_, value, was))
        if not is_as_it_was and is_data(value) and value != was and not _is_state(module, name):
            yield f"{module}.{name}", value


def _change(was: Any, value: Any) -> tuple[object, ...] | None:
    """What a digest takes of the new value. The program's own functions are left to `Patches`."""
    if type(was) is FunctionType and callable(value) and not is_own(value):
        name = tuple(str(getattr(value, each, "")) for each in ("__module__", "__qualname__"))
        return name if name != (was.__module__, was.__qualname__) else None  # a hook keeps it
    return (value,) if is_data(was) and is_data(value) and not is_same(was, value) else None


def _parts_of(module: str, members: dict[str, Any]) -> Iterator[_Original]:
    yield _Original("", False, members, _constants(members))
    for name, value in list(members.items()):
        if type(value) is dict and id(value) not in _tables and not name.startswith("__"):
            _tables.add(id(value))
            if not _is_by_operator(name):
                yield _Original(name, True, value, dict(value))
        elif issubclass(type(value), type) and vars(value).get("__module__") == module:
            yield _Original(name, False, vars(value), _constants(vars(value)))


def _constants(members: Any) -> dict[str, object]:
    return {n: v for n, v in members.copy().items() if type(v) in _NOTED and n[:2] != "__"}


@functools.cache
def _is_state(module: str, name: str) -> bool:
    """A table's name, or a variable's. As a rule the module's own source shows it."""
    word = re.escape(name)
    stores = rf"(?:(?<!self)\.{word}(?: *:[^=\n]*)?|\b{word}\[.*\]) *[-+|]?=(?!=)"
    stores += rf"|\b{word}\.(?:append|extend|insert|add|update|remove|discard|pop|clear)\("
    if re.search(rf"{stores}|global [\w, ]*\b{word}\b", source_of(module)):
        return True
    packages = f"{module.partition('.')[0]}.", "vllm."
    sources = (source_of(each) for each in list(sys.modules) if each.startswith(packages))
    return any(name in source and re.search(stores, source) for source in sources)


def source_of(module: str) -> str:
    file = str(namespace(sys.modules.get(module)).get("__file__"))
    with contextlib.suppress(OSError):
        return Path(file).read_text("utf-8", "replace") if file.endswith(".py") else ""
    return ""
