"""Finds the program's code and values that have been patched into a compiler."""

from __future__ import annotations

import operator
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from . import originals, watch
from .assignments import source_of
from .installed import edits_to
from .objects import is_data
from .ownership import is_a, is_own, namespace, own_code, until_exit
from .reads import Reads
from .walk import Walk

_DESCRIPTORS = property, classmethod, staticmethod
# In a key, it keeps code from every other process.
THIS_PROCESS = os.urandom(16).hex()
# By package, what the program has handed to its native library, which cannot be asked for it.
_registered: dict[str, list[object]] = until_exit({})


def note_registration(package: str, *arguments: object) -> None:
    """It then counts as a patch to that package."""
    _registered.setdefault(package, []).append(arguments)


class Patches:
    """Of the modules with those prefixes, but for those that begin with one of `besides`."""

    def __init__(
        self, new_walk: Callable[[], Walk], *prefixes: str, besides: tuple[str, ...] = ()
    ) -> None:
        self._new_walk, self._prefixes, self._besides = new_walk, prefixes, besides
        self._holders: dict[int, _Holder] = until_exit({})
        self._dependencies: set[str] = set()
        self._checked: set[tuple[str, str]] = set()
        self._walks: dict[int, tuple[Walk, object]] = until_exit({})
        self._loaded = 0
        self._modules: list[tuple[str, object]] = until_exit([])
        originals.keep_for(self._is_wanted)
        watch.after_each.append(self._accept_changes)

    @classmethod
    def to(cls, packages: tuple[str, ...], *prefixes: str) -> Patches:
        """Of a compiler that is made of those packages. What is theirs counts by its name."""

        def name_of(value: Any) -> object:
            owner = value if is_a(value, FunctionType, type, ModuleType) else type(value)
            module = str(owner.__name__ if is_a(owner, ModuleType) else owner.__module__)
            return (module, owner.__name__) if module.partition(".")[0] in packages else None

        patches = cls(lambda: Walk(name_of), *prefixes)
        patches._dependencies.update(packages)
        return patches

    def digest(self, *packages: str) -> str:
        """For a compiler whose own key holds all of the program. Empty if nothing is patched."""
        self.add_to(walk := self._new_walk(), *packages)
        digest = walk.digest()
        return THIS_PROCESS if walk.doubt else digest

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
                self._walk(value)
        for package in packages:
            for number, arguments in enumerate(_registered.get(package, ())):
                places[id(arguments)] = f"{package}.{number}"
                self._walk(arguments)
        for module, _ in self._modules:
            for place, value in originals.replaced_in(module):
                if is_data(value) or _package_of(value) not in self._dependencies:
                    walk.require((place, value))
        for key, place in sorted(places.items(), key=lambda each: each[1]):
            own = self._walks[key][0]
            walk.require((place, own.digest(always=True)))
            walk.doubt = walk.doubt or own.doubt
            walk.runnable |= own.runnable

    def read_ahead(self) -> None:
        """A process that has time to spare can do most of `add_to` beforehand."""
        list(self._foreign())

    def _walk(self, patch: object) -> None:
        """Again if the program has changed a value that it reads."""
        walk, _ = self._walks.get(id(patch), (None, None))
        if walk and walk.reads and (watch.Watch.is_compiling() or not walk.reads.have_changed()):
            return
        walk = self._new_walk()
        walk.reads = Reads()
        walk.add(patch)
        walk.digest()
        self._walks[id(patch)] = walk, patch

    def _accept_changes(self) -> None:
        """A patch that counts compiles would otherwise differ in each later lookup."""
        for walk, _ in list(self._walks.values()):
            if walk.reads:
                walk.reads.accept_changes()

    def _foreign(self) -> Iterator[tuple[str, str, object, str]]:
        """Each is a module, a name in it, a function or class from elsewhere, and its package."""
        if self._loaded != len(sys.modules):
            self._loaded = len(modules := list(sys.modules.items()))
            self._modules[:] = [each for each in modules if self._is_wanted(each[0])]
        for name, module in self._modules:
            holder = self._holder(module, namespace(module), name)
            yield from ((name, *each) for each in holder.foreign)
            for cls in holder.classes:
                for member, *rest in self._holder(cls, vars(cls), "").foreign:
                    yield name, f"{cls.__name__}.{member}", *rest  # type: ignore[misc]

    def _is_wanted(self, module: str) -> bool:
        name = f"{module}."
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
        if re.search(rf"(?:import|from) {re.escape(package)}\b", source_of(module)):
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
