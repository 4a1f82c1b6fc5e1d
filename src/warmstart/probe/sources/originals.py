"""What a compiler's modules held when they had been imported, to tell what a program replaced.

That is their constants and functions, and those of their classes, tables and objects. What the
compiler's own source changes is its state, and counts only if the program's source changes it too.
"""

from __future__ import annotations

import functools
import operator
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from enum import EnumMeta
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, Union

from .assignments import changed_by_program, is_state, is_state_of_instances
from .code import literals_in
from .objects import is_data
from .ownership import is_a, is_own, namespace, until_exit
from .reads import is_same

_CONSTANTS = {bool, int, float, str, tuple, list, dict, set, frozenset}
_WRAPPERS = staticmethod, classmethod, property
# The walk takes the entries of these for just the operators that a graph has.
_is_by_operator = re.compile("decomp|lowerings").search
# Numba's code generator is in its context, which is in its target.
_DEEPEST_OBJECT = 3
# The original of what was first seen after the program could have changed it.
_UNKNOWN = "(unknown)"


class _Place(NamedTuple):
    module: str
    path: tuple[str, ...] = ()  # the names that lead there from the module
    holder: type | None = None  # the class of the last object on the way

    def __str__(self) -> str:
        return ".".join((self.module, *self.path))

    def at(self, name: str) -> _Place:
        return self._replace(path=(*self.path, name))

    @property
    def is_state(self) -> bool:
        if self.holder:
            return is_state_of_instances(self.holder, self.path[-1])
        return is_state(self.module, self.path[-1])

    @property
    def is_changed_by_program(self) -> bool:
        """As far as its text tells: it changes that name, and mentions what holds it."""
        *holders, name = self.module.rpartition(".")[2], *self.path
        return name in changed_by_program(*holders, *([name] if name.isupper() else ()))

    @property
    def counts(self) -> bool:
        return self.is_changed_by_program or not self.is_state


class _Attributes(NamedTuple):
    """Of a module or a class, or of an object if its place has a holder."""

    place: _Place
    now: Mapping[str, object]
    was: dict[str, object]
    bases: tuple[type, ...] = ()  # from which it inherits

    def changes(self) -> Iterator[tuple[str, object]]:
        now, is_object = self.now.get, self.place.holder is not None
        self.note_new()
        for name in [name for name, value in self.was.items() if now(name) is not value]:
            value, place = now(name), self.place.at(name)
            change = (value,) if is_object and is_own(value) else _change(self.was[name], value)
            if change and place.counts:
                yield str(place), change

    def note_late(self, literals: Mapping[tuple[str, ...], object]) -> None:
        if self.place.holder:
            self.was.update({name: self._first_value(name) for name in self.was})
        for name in self.was:
            if (place := self.place.at(name)).path in literals:
                self.was[name] = literals[place.path]
            elif place.is_changed_by_program:
                self.was[name] = _UNKNOWN

    def note_new(self) -> None:
        """A new attribute may hide an inherited one, or hold an object that was made on demand."""
        if not self.bases or len(self.now) == len(self.was):
            return
        new = {name: value for name, value in dict(self.now).items() if name not in self.was}
        self.was.update({name: self._first_value(name) for name in new})
        for part in _parts_in(self.place, new if self.place.holder else {}):
            part.note_late({})
            _originals.setdefault(self.place.module, []).append(part)

    def _first_value(self, name: str) -> object:
        """Of an attribute that was not seen being set: the one that it hides, if any."""
        value = self.now.get(name)
        inherited = (vars(base)[name] for base in self.bases if name in vars(base))
        return next(inherited, None if is_own(value) else value)


class _Table(NamedTuple):
    place: _Place
    now: dict[object, object]
    was: dict[object, object]

    def changes(self) -> Iterator[tuple[str, object]]:
        now, was = self.now.get, self.was.get
        keys = [key for key, value in self.was.items() if now(key) is not value]
        if len(self.now) > len(self.was) and self.place.is_changed_by_program:
            keys += [key for key in list(self.now) if key not in self.was]
        for key in keys:
            is_constant = self.place.path[-1].isupper() and not self.place.is_state
            if (change := _change(was(key), now(key))) and (
                is_constant or self.place.is_changed_by_program
            ):
                yield f"{self.place}[{key!a}]".partition(" at 0x")[0], change
            elif is_own(now(key)):
                yield str(self.place), now(key)

    def note_late(self, _: object) -> None:
        if self.place.is_changed_by_program:
            self.was.update(dict.fromkeys(self.was, _UNKNOWN))


class _Collection(NamedTuple):
    """A list or a set of plain data."""

    place: _Place
    now: Any
    was: Any

    def changes(self) -> Iterator[tuple[str, object]]:
        now, was = self.now, self.was
        is_as_it_was = len(now) == len(was) and all(map(operator.is_, now, was))
        if not is_as_it_was and is_data(now) and now != was and self.place.counts:
            yield str(self.place), now

    def note_late(self, _: object) -> None:
        if self.place.is_changed_by_program:
            self.was.clear()


_Part = Union[_Attributes, _Table, _Collection]
_wanted: list[Callable[[str], bool]] = []
_noted: set[str] = set()
_seen: dict[int, object] = until_exit({})  # a module may have imported another's table or object
_objects: list[_Attributes] = until_exit([])
_originals: dict[str, list[_Part]] = until_exit({})


def keep_for(is_wanted: Callable[[str], bool]) -> None:
    _wanted.append(is_wanted)
    _is_wanted.cache_clear()


def note() -> None:
    """Call it when the import of a framework's module has ended, with all that it imports."""
    _noted.update(names := sys.modules.keys() - _noted)
    if wanted := sorted(filter(_is_wanted, names)):
        # A new module may lead to such an object too, but the program has had it in hand.
        for each in list(_objects):
            each.note_new()
    for name in wanted:
        if type(module := sys.modules.get(name)) is ModuleType:
            _originals[name] = [*_parts_of(_Place(name), vars(module))]


def note_late() -> None:
    """For modules that were imported before the probe. A constant that is a literal in a module's
    source was that. Whatever else the program's text changes counts, whether or not it has yet.
    """
    before = set(_originals)
    note()
    for module in _originals.keys() - before:
        literals = _literals_of(sys.modules[module])
        for part in _originals[module]:
            part.note_late(literals)


def replaced_in(module: str) -> Iterator[tuple[str, object]]:
    """The data that has other values now, and the functions in whose place is another."""
    for part in _originals.get(module, ()):
        yield from part.changes()


@functools.cache
def _is_wanted(module: object) -> bool:
    return any(is_wanted(str(module)) for is_wanted in _wanted)


def _literals_of(module: ModuleType) -> dict[tuple[str, ...], object]:
    """By their paths: a name, or a class's and a name in it."""
    try:
        code = module.__loader__.get_code(module.__name__)  # type: ignore[union-attr]
    except (AttributeError, ImportError, OSError):
        code = None
    if code is None:
        return {}
    bodies: dict[tuple[str, ...], CodeType] = {(): code}
    for each in code.co_consts:
        cls = vars(module).get(each.co_name) if isinstance(each, CodeType) else None
        if is_a(cls, type) and not is_a(cls, EnumMeta):  # an enum turns its literals into members
            bodies[(each.co_name,)] = each
    return {
        (*owner, name): value
        for owner, body in bodies.items()
        for name, value in literals_in(body).items()
    }


def _change(was: Any, value: Any) -> tuple[object, ...] | None:
    """What a digest takes of the new value. The program's own functions are left to `Patches`."""
    if _is_code(value) and (_is_code(was) or was is _UNKNOWN):
        name = _name_of(value)
        return None if is_own(value) or name == _name_of(was) else name  # a hook keeps the name
    return (value,) if is_data(was) and is_data(value) and not is_same(was, value) else None


def _is_code(value: object) -> bool:
    return callable(value) or type(value) in _WRAPPERS


def _name_of(code: Any) -> tuple[str, ...]:
    if type(code) in _WRAPPERS:
        code = code.fget if type(code) is property else code.__func__
    if is_a(code, functools.partial):
        arguments = [*code.args, *code.keywords.items()]
        return *_name_of(code.func), *(ascii(each) for each in arguments if is_data(each))
    named = code if is_a(code, FunctionType, BuiltinFunctionType, MethodType, type) else type(code)
    return tuple(str(getattr(named, each, "")) for each in ("__module__", "__qualname__"))


def _parts_of(place: _Place, members: dict[str, Any]) -> Iterator[_Part]:
    """Of a module, or of one of the compiler's objects."""
    if place.holder:
        _objects.append(_Attributes(place, members, members.copy(), place.holder.__mro__))
        yield _objects[-1]
    else:
        yield _Attributes(place, members, _constants(members))
    yield from _parts_in(place, members)


def _parts_in(place: _Place, members: dict[str, Any]) -> Iterator[_Part]:
    for name, value in members.copy().items():
        kind = type(value)
        if kind is FunctionType or id(value) in _seen or name[:2] == "__":
            continue
        if kind in (list, set):
            if value and is_data(value):
                yield _Collection(place.at(name), value, value.copy())
        elif kind is dict:
            _seen[id(value)] = value
            if value and not _is_by_operator(name):
                yield _Table(place.at(name), value, value.copy())
        elif issubclass(kind, type):
            if not place.path and vars(value).get("__module__") == place.module:
                yield _Attributes(
                    place.at(name), vars(value), vars(value).copy(), value.__mro__[1:]
                )
        elif len(place.path) < _DEEPEST_OBJECT and _is_wanted(kind.__module__):
            _seen[id(value)] = value
            if type(state := namespace(value)) is dict and state:
                yield from _parts_of(place.at(name)._replace(holder=kind), state)


def _constants(members: dict[str, Any]) -> dict[str, object]:
    """Of a module. What it has as None, it fills in later."""
    return {
        name: value
        for name, value in members.copy().items()
        if name[:2] != "__" and (type(value) in _CONSTANTS or _is_code(value))
    }
