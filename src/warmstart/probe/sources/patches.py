"""Finds the program's code that has been patched into a compiler's modules and classes."""

from __future__ import annotations

import contextlib
import operator
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

from .installed import edits_to
from .ownership import is_a, is_own, namespace, own_code
from .walk import Walk

_DESCRIPTORS = property, classmethod, staticmethod


class Patches:
    """Of the modules with those prefixes, but for those that begin with one of `besides`."""

    def __init__(
        self, new_walk: Callable[[], Walk], *prefixes: str, besides: tuple[str, ...] = ()
    ) -> None:
        self._new_walk, self._prefixes, self._besides = new_walk, prefixes, besides
        self._holders: dict[int, _Holder] = {}
        self._dependencies: set[str] = set()
        self._checked: set[tuple[str, str]] = set()
        self._walks: dict[int, tuple[Walk, object]] = {}
        self._loaded, self._modules = 0, list[tuple[str, object]]()

    def add_to(self, walk: Walk, *packages: str) -> None:
        """With any edits to the files of those packages."""
        for package in packages:
            if edits := edits_to(package):
                walk.require((package, edits))
        found = list(self._foreign())
        for module, _, _, package in found:
            self._check_dependency(module, package)
        places: dict[int, str] = {}  # a module that is imported later may take the patch too
        for module, name, value, package in found:
            if package not in self._dependencies:
                places.setdefault(id(value), f"{module}.{name}")
                self._walk_once(value)
        for key, place in sorted(places.items(), key=lambda each: each[1]):
            own = self._walks[key][0]
            walk.require((place, own.digest(always=True)))
            walk.doubt = walk.doubt or own.doubt
            walk.runnable |= own.runnable

    def read_ahead(self) -> None:
        """A process that has time to spare can do most of `add_to` beforehand."""
        list(self._foreign())

    def _walk_once(self, patch: object) -> None:
        """As it is when first seen. One that counts compiles would differ in each later lookup."""
        if id(patch) not in self._walks:
            (walk := self._new_walk()).add(patch)
            walk.digest()
            self._walks[id(patch)] = walk, patch

    def _foreign(self) -> Iterator[tuple[str, str, object, str]]:
        """Each is a module, a name in it, a function or class from elsewhere, and its package."""
        if self._loaded != len(sys.modules):
            self._loaded = len(modules := list(sys.modules.items()))
            self._modules = [each for each in modules if self._is_wanted(f"{each[0]}.")]
        for name, module in self._modules:
            holder = self._holder(module, namespace(module), name)
            yield from ((name, *each) for each in holder.foreign)
            for cls in holder.classes:
                for member, *rest in self._holder(cls, vars(cls), "").foreign:
                    yield name, f"{cls.__name__}.{member}", *rest  # type: ignore[misc]

    def _is_wanted(self, name: str) -> bool:
        return name.startswith(self._prefixes) and not name.startswith(self._besides)

    def _holder(self, owner: object, members: Mapping[str, Any], module: str) -> _Holder:
        """It is read again only if one of its members has been replaced."""
        known = self._holders.get(id(owner))
        if not (known and known.is_still(members)):
            known = self._holders[id(owner)] = _Holder(owner, dict(members), module)
        return known

    def _check_dependency(self, module: str, package: str) -> None:
        """What the framework imports by itself, such as `typing_extensions`, is no patch."""
        if package in self._dependencies or (module, package) in self._checked:
            return
        self._checked.add((module, package))
        with contextlib.suppress(OSError, KeyError, TypeError):
            source = Path(namespace(sys.modules[module])["__file__"]).read_bytes()
            if re.search(rb"(?:import|from) %b\b" % re.escape(package).encode(), source):
                self._dependencies.add(package)


class _Holder:
    """What one module or class held when it was last read."""

    def __init__(self, owner: object, members: dict[str, Any], module: str) -> None:
        self._owner, self._values = owner, [*members.values()]
        self.classes = [
            each for each in members.values() if is_a(each, type) and each.__module__ == module
        ]
        self.foreign = [
            (name, value, package)
            for name, value in members.items()
            if (callable(value) or type(value) in _DESCRIPTORS) and (package := _package_of(value))
        ]

    def is_still(self, members: Mapping[str, Any]) -> bool:
        values = [*members.values()]
        return len(values) == len(self._values) and all(map(operator.is_, values, self._values))


def _package_of(value: Any) -> str:
    """Empty unless it is the program's code. What is generated belongs to no module."""
    value = value.fget if type(value) is property else value
    value = value.__func__ if is_a(value, staticmethod, classmethod) else value
    code = next(own_code(value), None) if is_own(value) else None
    module = code.__globals__.get("__name__") if type(code) is FunctionType else None
    module = module or getattr(code, "__module__", None)
    return str(module).partition(".")[0] if code is not None and module in sys.modules else ""
