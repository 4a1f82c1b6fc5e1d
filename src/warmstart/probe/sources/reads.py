"""Tells when a digest that is kept for the life of a process has gone out of date."""

from __future__ import annotations

import os
from types import FunctionType
from typing import Any

from . import objects
from .ownership import closure, namespace, until_exit

# The places that the digested code has itself written to, such as a count of its calls. By the id
# of the owner, which is held so that its id stays its own, and the name.
_own_state: dict[tuple[int, str], object] = until_exit({})


class Reads:
    """The values that a walk took, by their places. An empty name stands for an owner's content."""

    def __init__(self) -> None:
        self._values: dict[tuple[int, str], tuple[object, object]] = {}

    def note(self, owner: object, name: str) -> None:
        if (id(owner), name) not in self._values:
            self._values[id(owner), name] = owner, _value_at(owner, name)

    def have_changed(self) -> bool:
        return bool(self._changed())

    def accept_changes(self) -> None:
        """Call it when the code has run. What it has changed counts as it was at first."""
        _own_state.update(self._changed())

    def _changed(self) -> dict[tuple[int, str], object]:
        return {
            place: owner
            for place, (owner, value) in self._values.items()
            if place not in _own_state and not is_same(value, _value_at(owner, place[1]))
        }


def is_same(first: Any, later: Any) -> bool:
    """An object's own content is compared when its turn comes."""
    if first is later or type(first) is not type(later):
        return first is later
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
