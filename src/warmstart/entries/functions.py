"""What tells one version of a memoized function from another."""

import dataclasses
import decimal
import functools
import importlib.metadata
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from types import CodeType, FunctionType, ModuleType

from warmstart.entries.variables import read_by
from warmstart.probe.secrets import holds_secret, may_be_secret, may_hold_password
from warmstart.probe.sources import Walk, is_a, is_framework, namespace
from warmstart.probe.sources.code import written_by
from warmstart.probe.sources.reads import Reads


def version_of(function: Callable[..., object], arguments: Iterable[object]) -> "Version":
    """It may call the methods of its arguments, and of what those hold."""
    return _version_of(function, tuple(dict.fromkeys(_classes_in(arguments))))


@functools.lru_cache(maxsize=1024)
def _version_of(function: Callable[..., object], classes: tuple[type, ...]) -> "Version":
    return Version(function, classes)


def _classes_in(values: Iterable[object]) -> Iterator[type]:
    for value in values:
        if not is_framework((kind := type(value)).__module__):
            yield kind
        if dataclasses.is_dataclass(kind):
            yield from _classes_in(getattr(value, each.name) for each in dataclasses.fields(kind))
        elif isinstance(value, Mapping):
            yield from _classes_in(value.items())
        elif isinstance(value, Set):
            yield from sorted(_classes_in(value), key=str)
        elif isinstance(value, tuple | list):
            yield from _classes_in(value)


class Version:
    """A function's code, the program's code that it calls, and the values that those read."""

    def __init__(self, function: Callable[..., object], classes: tuple[type, ...]) -> None:
        self._function, self._classes = function, classes
        self._home = _package_of(getattr(function, "__module__", ""))
        self._digest, self._reads = "", Reads()
        self.variables: frozenset[str] = frozenset()  # those that its calls are known to read
        self._named: Set[str] = frozenset()  # those that are in the digest instead
        self._code: Set[CodeType] = frozenset()
        self._written: set[str] = set()  # the names of what its code may change
        self.is_private = False  # its digest would let a reader test guesses at a password
        self._calls: list[None] = []  # those under way, on any thread

    def digest(self) -> str:
        """It is taken at the first call, and again when the program has changed such a value."""
        if not (digest := self._digest) or self._has_changed():
            walk = _MemoWalk(self._home)
            walk.reads = reads = Reads()
            walk.add((self._function, inspect.unwrap(self._function), self._classes))
            digest = walk.digest(always=True)
            self.is_private = self.is_private or walk.has_secret
            self._written = {name for code in walk.runnable for name in written_by(code)}
            self._code, self._named = walk.runnable, walk.variables
            self._digest, self._reads = digest, reads
        return digest + _decimal_context()

    def call(self, args: Iterable[object], kwargs: Mapping[str, object]) -> tuple[object, bool]:
        """Its result, and whether the digest has all that the call could read.

        What the function itself changes, such as a count of its calls, makes no new version.
        """
        reads, loaded = self._reads, set(sys.modules)
        self._calls.append(None)
        try:
            with read_by(self._code) as names:
                result = self._function(*args, **kwargs)
            self.variables |= names - self._named
        finally:
            is_as_read = reads.accept_changes(to=self._written)
            self._calls.pop()
            has_imported = any(_is_own(name, self._home) for name in sys.modules.keys() - loaded)
            if has_imported or not is_as_read:
                self._digest = ""
        return result, is_as_read and not has_imported

    def _has_changed(self) -> bool:
        """A call that is under way may be in the middle of a change of its own."""
        return self._reads.have_changed(besides=self._written if self._calls else ())


class _MemoWalk(Walk):
    """Other installed packages count by name and version, and their objects, such as a client, by
    their class. Or no two processes would agree.
    """

    def __init__(self, home: str) -> None:
        super().__init__(self._parts)
        self._home = home
        self._has_secret_value = False

    @property
    def has_secret(self) -> bool:
        """Known once it is done."""
        return self._has_secret_value or any(
            may_be_secret(name, os.environ[name]) for name in self.variables & os.environ.keys()
        )

    def note_read(self, owner: object, name: str, value: object) -> None:
        self._has_secret_value |= holds_secret(name, value)
        super().note_read(owner, name, value)

    # A memoized function is cached whatever it reads, so every argument and variable has to count.

    def _cover_arguments(self, words: list[str]) -> None:
        self._has_secret_value |= may_hold_password(words)
        self.add(tuple(words))

    def _may_cover(self, name: str, value: str) -> bool:
        return True

    def own_module(self, name: str) -> object:
        """An installed package counts alike, whether or not it has been imported yet."""
        package = _package_of(name)
        if package != self._home and package in _distributions():
            spec = importlib.util.find_spec(package) if package not in sys.modules else None
            if _is_foreign(package, self._home) or (spec and "-packages/" in str(spec.origin)):
                return name, _installed_release(package)
        return sys.modules.get(name)

    def _parts(self, value: object) -> object:
        if is_a(value, ModuleType):
            name = namespace(value).get("__name__")
            return (name, _release_of(name)) if self._is_foreign(name) else None
        if isinstance(value, FunctionType | type):
            is_foreign = self._is_foreign(value.__module__)
            named = value.__module__, value.__qualname__, _release_of(value.__module__)
            return named if is_foreign else None
        kind = type(value)
        wrapped = namespace(value).get("__wrapped__")
        if wrapped and not (_is_own(kind.__module__, self._home) or _remembers_variables(value)):
            return (wrapped,)
        is_stateful = self._is_foreign(kind.__module__) and not hasattr(kind, "__array__")
        return (kind,) if is_stateful else None

    def _is_foreign(self, module: object) -> bool:
        return _is_foreign(module, self._home)


def _remembers_variables(wrapper: object) -> bool:
    """A helper under `functools.cache` may have read them before any call was watched."""
    code = getattr(namespace(wrapper)["__wrapped__"], "__code__", None)
    is_cache = type(wrapper) is functools._lru_cache_wrapper
    return bool(is_cache and code and {"environ", "getenv"} & {*code.co_names})


def _is_own(module: str, home: str) -> bool:
    return not (is_framework(module) or _is_foreign(module, home))


def _is_foreign(module: object, home: str) -> bool:
    """Whether it is of an installed package, other than the function's own."""
    file = str(namespace(sys.modules.get(str(module))).get("__file__"))
    package = _package_of(module)
    return package == "warmstart" or (package != home and "-packages/" in file)


def _decimal_context() -> str:
    """Arithmetic reads it with no name in the code. Its flags are results, and not settings."""
    now = decimal.getcontext()
    traps = sorted(signal.__name__ for signal, is_on in now.traps.items() if is_on)
    return ascii([now.prec, now.rounding, now.Emin, now.Emax, now.capitals, now.clamp, traps])


def _release_of(module: object) -> str:
    if (package := _package_of(module)) == "warmstart":
        return ""
    return str(
        namespace(sys.modules.get(package)).get("__version__") or _installed_release(package)
    )


@functools.cache
def _installed_release(package: str) -> str:
    return " ".join(sorted(map(importlib.metadata.version, _distributions().get(package, ()))))


_distributions = functools.cache(importlib.metadata.packages_distributions)


def _package_of(module: object) -> str:
    return str(module).partition(".")[0]
