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
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from ..replicas import is_per_replica
from ..secrets import may_be_secret, may_hold_password
from . import objects, outside
from .code import Import, Summary, summarise
from .installed import native_digest
from .ownership import closure, is_a, is_framework, is_importable, is_own, is_python, namespace
from .reads import Reads, is_same

_RECORDS = (object, SimpleNamespace, argparse.Namespace, argparse.Namespace.__base__)
# Code that uses one of these may reach an attribute that it does not name.
_REFLECTIVE = {"getattr", "vars", "globals", "eval", "exec", "__dict__", "attrgetter", "asdict"}
_ALL_GLOBALS = {"globals", "eval", "exec"}
_IMPORTERS = {"import_module", "__import__", "modules"}
_ARGUMENTS = {"argv", "orig_argv", "parse_args", "parse_known_args"}
_ANY_NAME, _ANY_VARIABLE = "*", "$"
_ABOUT = {"__doc__", "__module__", "__firstlineno__", "__annotations__", "__slotnames__"}
# Far more than any operator or kernel reaches, and a few seconds' work.
_MOST_OBJECTS = 200_000


class Translated(NamedTuple):
    """A function that a compiler reads and Python never runs, as a kernel's is."""

    function: Any


class Walk:
    """`expand` says what matters of a framework's object, or gives None for any other."""

    def __init__(self, expand: Callable[[Any], object]) -> None:
        self._expand = expand
        self._hash = hashlib.sha256()
        self._queue: collections.deque[Callable[[], object]] = collections.deque()
        self._seen: dict[int, tuple[int, object]] = {}  # holding each keeps its id its own
        self._translated: dict[int, Translated] = {}
        self._names: set[str] = set()
        self._waiting: dict[str, list[Callable[[], object]]] = {}
        self._frameworks: dict[int, Mapping[str, Any]] = {}
        self._has_content = False
        self._native = ""  # something that was reached, and could read anything if it were called
        # These are known once it is done.
        self.reads: Reads | None = None  # give it one beforehand, if the digest is to be kept
        self.doubt = ""  # what the code can read that the digest leaves out
        self.runnable: set[CodeType] = set()  # the program's code that the compile may run
        self.variables: set[str] = set()  # those whose values, or absence, it covers

    def add(self, value: object) -> None:
        self._queue.append(lambda: value)

    def require(self, value: object) -> None:
        """Add it, so that it counts even if no code of the program's is reached."""
        self._has_content = True
        self.add(value)

    def when(self, name: str, value: object) -> None:
        """Add it if any code on the way uses that name."""
        self._later(name, lambda: value)

    def use(self, *names: str) -> None:
        for name in names:
            if name in self._names:
                continue
            self._names.add(name)
            self._queue += self._waiting.pop(name, ())
            if name.isidentifier():
                self._cover_variable(name)
            for members in list(self._frameworks.values()):
                self._take_member(members, name)

    def look_into(self, members: Mapping[str, Any]) -> None:
        """Among those of a framework's module or class, the program may have put its own."""
        if id(members) not in self._frameworks:
            self._frameworks[id(members)] = members
            for name in sorted(self._names & members.keys()):
                self._take_member(members, name)

    def digest(self, *, always: bool = False) -> str:
        """Empty if nothing of the program's was reached: the compiler's key is then whole."""
        while self._queue:
            self._hash.update(self._describe(self._queue.popleft()()).encode() + b"\n")
        if _ANY_VARIABLE not in self._names:
            self.variables.clear()
        for name in self.variables if self.reads else ():
            self.note_read(os.environ, name, None)
        if self.runnable and self._native:
            self.doubt = self._native
        return self._hash.hexdigest()[:32] if always or self._has_content else ""

    def note_read(self, owner: object, name: str, value: object) -> None:
        """The digest takes that value from that attribute, or with no name from the content."""
        if self.reads:
            self.reads.note(owner, name)

    def own_module(self, name: str) -> object:
        """What counts of a module of the program's that a function imports as it runs."""
        return sys.modules.get(name)

    def _later(self, name: str, produce: Callable[[], object]) -> None:
        if name in self._names:
            self._queue.append(produce)
        else:
            self._waiting.setdefault(name, []).append(produce)

    def _cover_variable(self, name: str) -> None:
        value = os.environ.get(name)
        if value is None or self._may_cover(name, value):
            self.variables.add(name)
            if value is not None:
                self.when(_ANY_VARIABLE, (name, value))

    def _may_cover(self, name: str, value: str) -> bool:
        """Not an address, which each replica has of its own, nor a secret, which a hash betrays."""
        return not (is_per_replica(name) or may_be_secret(name, value))

    def _take_member(self, members: Mapping[str, Any], name: str) -> None:
        if is_a(value := members.get(name), ModuleType):
            if is_framework(namespace(value).get("__name__")):
                self.look_into(namespace(value))
        elif is_own(value) or _is_constant(members, name):
            self.note_read(members, name, value)
            self.require((name, value))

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
        if kind is set and self.reads:
            self.reads.note(value, "")
        if kind in (set, frozenset):
            return f"{{{self._describe(tuple(sorted(value, key=objects.order)))}}}"
        if kind is Translated:
            value = self._translated.setdefault(id(value.function), value)
        if id(value) not in self._seen:
            if len(self._seen) >= _MOST_OBJECTS:
                self.doubt = "more than 200,000 objects"
                return kind.__name__
            self._seen[id(value)] = len(self._seen), value
            self._queue.append(lambda: self._open(value))
        return f"#{self._seen[id(value)][0]}"

    def _open(self, value: Any) -> object:
        try:
            return self._parts_of(value)
        except objects.Opaque as what:
            self.doubt = str(what)
            return type(value)

    def _parts_of(self, value: Any) -> object:
        kind = type(value)
        if kind in (list, dict):
            self.note_read(value, "", items := objects.items(value))
            return kind.__name__, items
        if kind is Translated:
            if type(value.function) is not FunctionType:
                return value.function
            return self._function(value.function, is_run=False)
        if (parts := self._expand(value)) is not None:
            return parts
        if kind is FunctionType:
            return self._function(value, is_run=True)
        if issubclass(kind, ModuleType):
            return self._module(value)
        if issubclass(kind, type):
            return self._class(value)
        if kind is MethodType:
            return value.__func__, value.__self__
        if kind in (staticmethod, classmethod):
            return value.__func__
        if kind is property:
            return value.fget, value.fset, value.fdel
        return kind, self._instance(value)

    def _function(self, function: FunctionType, *, is_run: bool) -> object:
        name, scope = function.__qualname__, function.__globals__
        self.use(function.__name__)
        if is_framework(scope.get("__name__", "")):
            if is_framework(function.__module__) and "<locals>" not in name:
                return function.__module__, name
            state = [*summarise(function.__code__).assigned, "dispatch_cache"]
            return name, tuple(each for each in closure(function) if each[0] not in state)
        self._has_content = True
        summary = summarise(function.__code__)
        used = {*summary.globals, *summary.names}
        read = [(each, scope[each]) for each in dict.fromkeys(summary.globals) if each in scope]
        if _ALL_GLOBALS.intersection(summary.globals):
            read += sorted(each for each in scope.items() if not each[0].startswith("__"))
        for each in read:
            self.note_read(scope, *each)
        for each in closure(function):
            self.note_read(function, *each)
            read.append(each)
        self.use(*summary.names)
        values = [found for each in read for found in self._as_used(*each, summary, is_run=is_run)]
        if used & _REFLECTIVE:
            self.use(_ANY_NAME)
            for _, value in values:
                self._use_all(value)
        if is_run:
            self._note_runnable(summary, used, [value for _, value in values])
        self._attributes(function, vars(function))
        imports = [*summary.imports]
        if used & _IMPORTERS:
            imports += [Import(each, ()) for each in summary.names if each[:1].isalpha()]
        imported = tuple(self._import(each, scope.get("__package__")) for each in imports)
        defaults = function.__defaults__, function.__kwdefaults__
        return name, summary.digest, imported, (*values,), defaults

    def _note_runnable(self, summary: Summary, used: set[str], values: list[object]) -> None:
        self.runnable.update(summary.parts)
        if used & {"environ", "getenv"}:
            self.use(_ANY_VARIABLE)
        if used & _ARGUMENTS:
            self._cover_arguments(sys.argv[1:])
        self.doubt = outside.question_among(used, values) or self.doubt

    def _cover_arguments(self, words: list[str]) -> None:
        """Not if one could be a password, which a hash betrays."""
        if may_hold_password(words):
            self.doubt = "the command line, in which a word could be a password"
        else:
            self.add(tuple(words))

    def _as_used(
        self, name: str, value: object, summary: Summary, *, is_run: bool
    ) -> Iterator[tuple[str, object]]:
        """Of a module, only what the code takes from it: `numba.config.THREADS` and no more."""
        paths = [path for path in summary.paths if path[0] == name and is_a(value, ModuleType)]
        for path in dict.fromkeys(map(tuple, paths or [[name]])):
            yield ".".join(path), self._follow(value, path[1:], is_run=is_run)

    def _follow(self, value: Any, names: tuple[str, ...], *, is_run: bool) -> object:
        for name in names:
            if not is_a(value, ModuleType):
                break
            members = namespace(module := value)
            of_framework = is_framework(members.get("__name__"))
            if name in members and not hasattr(type(module), name):
                value = members[name]
            elif is_run and not of_framework:
                break  # its `__getattr__` is then among the code that is watched
            else:  # the compiler is about to ask the same
                try:
                    value = getattr(module, name)
                except Exception:
                    return None
            if of_framework and not (is_run and outside.is_question(value)):
                value = self._of_framework(value)
            self.note_read(members, name, value)
        return value

    def _of_framework(self, value: Any) -> object:
        """The objects in which it keeps its state, such as `sys.stdout`, count by their names."""
        is_code = is_a(value, FunctionType, type, ModuleType)
        if is_code or objects.is_data(value) or not is_framework(type(value).__module__):
            return value
        if is_own(value) or self._expand(value) is not None:
            return value
        return type(value).__name__, str(getattr(value, "__name__", "")) if callable(value) else ""

    def _use_all(self, module: object) -> None:
        members = namespace(module) if is_a(module, ModuleType) else {}
        if not is_framework(members.get("__name__")):
            self.use(*sorted(each for each in members if not each.startswith("__")))

    def _import(self, statement: Import, package: str | None) -> object:
        """An import within a function. If that has to load a module of the program's, the watch
        sees it. A part of a framework that is in use is loaded here, so that all starts agree.
        """
        try:
            name = importlib.util.resolve_name(statement.name, package)
        except ImportError:
            return None
        above = [name[:at] for at, letter in enumerate(name) if letter == "."]
        names = [*above, name, *(f"{name}.{member}" for member in statement.members)]
        if not is_framework(name):
            return tuple(map(self.own_module, names))
        if is_python(name) or names[0] not in sys.modules:
            return name
        with contextlib.suppress(Exception):
            module = importlib.import_module(name)
            found = [self._follow(module, (each,), is_run=True) for each in statement.members]
            return name, (*found,) if found else module
        return name

    def _module(self, module: ModuleType) -> object:
        """The code has the module itself in hand, and so may take whatever it names."""
        members = namespace(module)
        if is_framework(name := members.get("__name__", "")):
            self.look_into(members)
        elif type(module).__module__ != "importlib.util":  # which is yet to be loaded
            self._attributes(module, members)
            self.add((type(module), members.get("__getattr__")))
        return name

    def _class(self, cls: type) -> object:
        members = {name: value for name, value in vars(cls).items() if name not in _ABOUT}
        self.use(cls.__name__)
        if is_framework(cls.__module__):
            code = (FunctionType, staticmethod, classmethod)
            made = [] if is_importable(cls) else [v for v in members.values() if type(v) in code]
            return cls.__module__, cls.__name__ if not made else "", (*made,)
        self._has_content = True
        # Python calls special methods, and a framework may call any method of its own subclass.
        is_plain = _is_record(cls)
        called = {n: v for n, v in members.items() if _is_implicit(n, v) or not is_plain}
        self._attributes(cls, members)
        return cls.__qualname__, cls.__bases__, tuple(sorted(called.items()))

    def _instance(self, value: Any) -> object:
        if value is os.environ:  # `use` takes the variables that are named
            return None
        if outside.is_shared_generator(value):
            return None
        if is_a(value, logging.Logger):  # which would count by its name alone
            for name in ("level", "getEffectiveLevel", "isEnabledFor"):
                self.when(name, value.getEffectiveLevel())
        self._native = outside.native_reader(value) or self._native
        if native := native_digest(value):
            return native
        if (state := namespace(value)) and _is_record(type(value)):
            self._attributes(value, state)
            return None
        content = objects.content(value)
        if objects.is_data(value):
            self.note_read(value, "", content)
        elif self.reads and is_same(content, objects.content(value)):  # some are new each time
            self.reads.note(value, "")
        return content

    def _attributes(self, owner: object, attributes: Mapping[str, object]) -> None:
        number = self._seen[id(owner)][0] if id(owner) in self._seen else -1
        items = [*attributes.items()]  # at once, since another thread may be adding to them
        named = sorted((name, value) for name, value in items if type(name) is str)

        def take(name: str, value: object) -> Callable[[], object]:
            def produce() -> object:
                self.note_read(owner, name, value)
                return number, name, value

            return produce

        for name, value in named:
            self._later(name, take(name, value))
        if not is_a(owner, ModuleType):
            self.when(_ANY_NAME, (number, tuple(each for each in named if each[0] not in _ABOUT)))


def _is_record(cls: type) -> bool:
    """Whether only the program's own code knows what is in its instances."""
    return all(base in _RECORDS or not is_framework(base.__module__) for base in cls.__mro__)


def _is_implicit(name: str, member: object) -> bool:
    """Whether code can run it without reading its name."""
    return name.startswith("__") or (type(member) is property and member.fset is not None)


def _is_constant(members: Mapping[str, Any], name: str) -> bool:
    """Of a framework. Python's own modules hold the process's state, such as `sys.path`."""
    if name not in members or name.startswith("__") or is_python(members.get("__name__")):
        return False
    return objects.is_data(members[name])
