"""Follows live objects from a compile's entry points, and hashes all that they can reach.

It reads objects and not files, so it is the same for a script, a package, a zip and a notebook,
and it sees a constant's value however that was computed. Of a module, class or instance it takes
only the attributes that some code on the way names. So an edit elsewhere changes nothing.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ..replicas import is_per_replica
from . import objects
from .code import Import, find_module, summarise
from .ownership import closure, is_a, is_framework, is_importable, is_own, namespace

_RECORDS = (object, SimpleNamespace, argparse.Namespace, argparse.Namespace.__base__)
# Code that uses one of these may reach an attribute that it does not name.
_REFLECTIVE = {"getattr", "vars", "globals", "eval", "exec", "__dict__", "attrgetter", "asdict"}
_IMPORTERS = {"import_module", "__import__", "modules"}
_ARGUMENTS = {"argv", "orig_argv", "parse_args", "parse_known_args"}
# And with one of these, what no walk can foresee.
_UNFORESEEN = {"import_module", "__import__", "open", "read_text", "read_bytes"}
_ANY_NAME, _ANY_VARIABLE = "*", "$"
_ABOUT = {"__doc__", "__module__", "__firstlineno__", "__annotations__", "__slotnames__"}
# Far more than any operator or kernel reaches, and a few seconds' work.
_MOST_OBJECTS = 200_000
# Of modules that a function would import as it runs. Each takes up to 0.1 s to read.
_MOST_UNLOADED = 32

# A module that was once read as code always is: only a process that compiles would import it.
_unloaded: set[str] = set()


class Walk:
    """`expand` says what matters of a framework's object, or gives None for any other."""

    def __init__(self, expand: Callable[[Any], object]) -> None:
        self._expand = expand
        self._hash = hashlib.sha256()
        self._queue: collections.deque[Callable[[], object]] = collections.deque()
        self._seen: dict[int, tuple[int, object]] = {}  # holding each keeps its id its own
        self._names: set[str] = set()
        self._waiting: dict[str, list[object]] = {}
        self._read: set[str] = set()
        self._frameworks: dict[int, Mapping[str, Any]] = {}
        self._has_own_code = False
        self.is_sure = True  # once it is done: that the code can read nothing else

    def add(self, value: object) -> None:
        self._queue.append(lambda: value)

    def when(self, name: str, value: object) -> None:
        """Add it if any code on the way uses that name."""
        if name in self._names:
            self.add(value)
        else:
            self._waiting.setdefault(name, []).append(value)

    def use(self, *names: str) -> None:
        for name in names:
            if name in self._names:
                continue
            self._names.add(name)
            for value in self._waiting.pop(name, ()):
                self.add(value)
            if name.isidentifier() and name in os.environ and not is_per_replica(name):
                self.when(_ANY_VARIABLE, (name, os.environ[name]))
            for members in list(self._frameworks.values()):
                self._find_patch(members, name)

    def look_for_patches(self, members: Mapping[str, Any]) -> None:
        """Among those of a framework's module or class, the program may have put its own."""
        if id(members) not in self._frameworks:
            self._frameworks[id(members)] = members
            for name in sorted(self._names & members.keys()):
                self._find_patch(members, name)

    def _find_patch(self, members: Mapping[str, Any], name: str) -> None:
        if is_a(value := members.get(name), ModuleType):
            if is_framework(namespace(value).get("__name__")):
                self.look_for_patches(namespace(value))
        elif is_own(value):
            self.add((name, value))

    def digest(self, *, always: bool = False) -> str:
        """Empty if none of the program's own code was reached: the compiler's key is then whole."""
        while self._queue:
            self._hash.update(self._describe(self._queue.popleft()()).encode() + b"\n")
        return self._hash.hexdigest()[:32] if always or self._has_own_code else ""

    def _describe(self, value: Any) -> str:
        """A value in full, or the number of an object, whose own turn comes later."""
        kind = type(value)
        if kind is str and value.isidentifier():  # it may be given to `getattr` or `getenv`
            self.use(value)
        if kind in objects.ATOMS:
            return hex(value) if kind is int else ascii(value)
        if kind is bytes:
            return hashlib.sha256(value).hexdigest()
        if kind is tuple:
            return f"({','.join(map(self._describe, value))})"
        if kind in (set, frozenset):
            return f"{{{self._describe(tuple(sorted(value, key=objects.order)))}}}"
        if id(value) not in self._seen:
            if len(self._seen) >= _MOST_OBJECTS:
                self.is_sure = False
                return kind.__name__
            self._seen[id(value)] = len(self._seen), value
            self._queue.append(lambda: self._open(value))
        return f"#{self._seen[id(value)][0]}"

    def _open(self, value: Any) -> object:
        kind = type(value)
        if kind in (list, dict):
            return kind.__name__, objects.items(value)
        if kind is FunctionType:
            return self._function(value)
        if (parts := self._expand(value)) is not None:
            return parts
        if issubclass(kind, ModuleType):
            return self._module(value)
        if issubclass(kind, type):
            return self._class(value)
        if kind is MethodType:
            return value.__func__, value.__self__
        if kind in (staticmethod, classmethod):
            return value.__func__
        if kind is property:
            return value.fget
        return kind, self._instance(value)

    def _function(self, function: FunctionType) -> object:
        name, scope = function.__qualname__, function.__globals__
        self.use(function.__name__)
        if is_framework(scope.get("__name__", "")):
            if is_framework(function.__module__) and "<locals>" not in name:
                return function.__module__, name
            state = [*summarise(function.__code__).assigned, "dispatch_cache"]
            return name, tuple(each for each in closure(function) if each[0] not in state)
        summary = summarise(function.__code__)
        read = [(each, scope[each]) for each in summary.globals if each in scope]
        read += closure(function)
        if "globals" in summary.globals:
            read += sorted(each for each in scope.items() if not each[0].startswith("__"))
        if _REFLECTIVE & {*summary.globals, *summary.names}:
            self.use(_ANY_NAME)
            for _, value in read:
                self._use_all(value, set(summary.names))
        self._attributes(function, vars(function))
        defaults = function.__defaults__, function.__kwdefaults__
        return name, self._code(function.__code__, scope.get("__package__")), (*read,), defaults

    def _use_all(self, module: object, named: set[str]) -> None:
        """Of a module, and of those within it that are named."""
        members = namespace(module) if is_a(module, ModuleType) else {}
        if not is_framework(members.get("__name__")):
            self.use(*sorted(each for each in members if not each.startswith("__")))
            for name in sorted(named & members.keys()):
                self._use_all(members[name], named - {name})

    def _code(self, code: CodeType, package: str | None) -> object:
        self._has_own_code = True
        summary = summarise(code)
        self.use(*summary.names)
        used = {*summary.names, *summary.globals}
        imports = list(summary.imports)
        if used & _IMPORTERS:
            imports += [Import(name, ()) for name in summary.names if name[:1].isalpha()]
        if used & {"environ", "getenv"}:
            self.use(_ANY_VARIABLE)
        if used & _ARGUMENTS:
            self.add(tuple(sys.argv[1:]))
        if used & _UNFORESEEN and code.co_name not in ("__getattr__", "<module>"):
            self.is_sure = False
        return summary.digest, tuple(self._import(each, package) for each in imports)

    def _import(self, statement: Import, package: str | None) -> object:
        """An import within a function. It is not run here, since the program may never run it."""
        try:
            name = importlib.util.resolve_name(statement.name, package)
        except ImportError:
            return None
        if is_framework(name):
            return name
        above = [name[:at] for at, letter in enumerate(name) if letter == "."]
        below = [f"{name}.{member}" for member in statement.members]
        return tuple(self._module_named(each) for each in (*above, name, *below))

    def _module_named(self, name: str) -> object:
        if name in sys.modules and name not in _unloaded:
            return sys.modules[name]
        return self._unloaded_module(name)

    def _unloaded_module(self, name: str) -> object:
        if name in self._read or len(self._read) >= _MOST_UNLOADED:
            self.is_sure &= name in self._read
            return name
        if not (spec := find_module(name)):
            return None
        _unloaded.add(name)
        self._read.add(name)

        def read() -> object:
            with contextlib.suppress(AttributeError, ImportError, SyntaxError):
                code = spec.loader.get_code(name)  # type: ignore[union-attr]
                return code and self._code(code, spec.parent)
            return None

        self._queue.append(read)
        return name

    def _module(self, module: ModuleType) -> object:
        members = namespace(module)
        if is_framework(name := members.get("__name__", "")):
            self.look_for_patches(members)
        elif name in _unloaded or type(module).__module__ == "importlib.util":  # which is lazy
            self._unloaded_module(name)
        else:
            loaded = {n: v for n, v in [*members.items()] if f"{name}.{n}" not in _unloaded}
            self._attributes(module, loaded)
            self.add(loaded.get("__getattr__"))
        return name

    def _class(self, cls: type) -> object:
        members = {name: value for name, value in vars(cls).items() if name not in _ABOUT}
        self.use(cls.__name__)
        if is_framework(cls.__module__):
            code = (FunctionType, staticmethod, classmethod)
            made = [] if is_importable(cls) else [v for v in members.values() if type(v) in code]
            return cls.__module__, cls.__name__ if not made else "", (*made,)
        self._has_own_code = True
        # Python calls special methods, and a framework may call any method of its own subclass.
        is_plain = _is_record(cls)
        called = {n: v for n, v in members.items() if n.startswith("__") or not is_plain}
        self._attributes(cls, members)
        return cls.__qualname__, cls.__bases__, tuple(sorted(called.items()))

    def _instance(self, value: Any) -> object:
        if value is os.environ:  # `use` takes the variables that are named
            return None
        if (state := namespace(value)) and _is_record(type(value)):
            self._attributes(value, state)
            return None
        try:
            return objects.content(value)
        except objects.Opaque:
            self.is_sure = False
            return None

    def _attributes(self, owner: object, attributes: Mapping[str, object]) -> None:
        number = self._seen[id(owner)][0]
        items = [*attributes.items()]  # at once, since another thread may be adding to them
        named = sorted((name, value) for name, value in items if type(name) is str)
        for name, value in named:
            self.when(name, (number, name, value))
        if not is_a(owner, ModuleType):
            self.when(_ANY_NAME, (number, tuple(each for each in named if each[0] not in _ABOUT)))


def _is_record(cls: type) -> bool:
    """Whether only the program's own code knows what is in its instances."""
    return all(base in _RECORDS or not is_framework(base.__module__) for base in cls.__mro__)
