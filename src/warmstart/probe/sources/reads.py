"""Tells when a digest that is kept for the life of a process has gone out of date."""

from __future__ import annotations

import os
from collections.abc import Collection
from types import FunctionType
from typing import Any, NamedTuple

from . import objects
from .ownership import closure, namespace, until_exit

Place = tuple[int, str]  # the id of an owner, and a name in it


class _OwnChange(NamedTuple):
    """One that the digested code has made itself, such as to a count of its calls."""

    owner: object  # held, so that its id stays its own
    before: object
    after: object


_own_changes: dict[Place, _OwnChange] = until_exit({})


class Reads:
    """The values that a walk took, by their places. An empty name stands for an owner's content."""

    def __init__(self) -> None:
        self._values: dict[Place, tuple[object, object]] = {}

    def note(self, owner: object, name: str) -> None:
        if (place := (id(owner), name)) not in self._values:
            self._values[place] = owner, _value_at(owner, name)

    def have_changed(self, besides: Collection[str] = ()) -> bool:
        return bool(self._changes().keys() - self._places_of(besides))

    def accept_changes(self, to: Collection[str] | None = None) -> bool:
        """Call it when the code has run. What it has changed counts as it was at first, until
        something else changes it. False if there was a change, but not `to` one of those names.
        """
        changes = self._changes()
        own = changes.keys() if to is None else changes.keys() & self._places_of(to)
        _own_changes.update({place: changes[place] for place in own})
        return len(own) == len(changes)

    def _places_of(self, names: Collection[str]) -> set[Place]:
        """Those that have one of the names, and the content of what is in them."""
        named = {place: value for place, (_, value) in self._values.items() if place[1] in names}
        return named.keys() | {(id(value), "") for value in named.values()}

    def _changes(self) -> dict[Place, _OwnChange]:
        found = {}
        for place, (owner, before) in self._values.items():
            now, own = _value_at(owner, place[1]), _own_changes.get(place)
            is_accepted = own and is_same(own.before, before) and is_same(own.after, now)
            if not (is_accepted or is_same(before, now)):
                found[place] = _OwnChange(owner, before, now)
        return found


def is_same(first: Any, later: Any) -> bool:
    """An object's own content is compared when its turn comes."""
    if first is later or type(first) is not type(later):
        return first is later
    if type(first) is dict:
        return is_same([*first.items()], [*later.items()])
    if type(first) in (tuple, list):
        return len(first) == len(later) and all(map(is_same, first, later))
    return type(first) in (*objects.ATOMS, bytes) and ascii(first) == ascii(later)


def _value_at(owner: Any, name: str) -> object:
    if not name:
        return objects.items(owner) if type(owner) in (list, dict, set) else objects.content(owner)
    if type(owner) is dict or owner is os.environ:
        return owner.get(name)
    cells = dict(closure(owner)) if type(owner) is FunctionType else {}
    return cells.get(name, namespace(owner).get(name))
