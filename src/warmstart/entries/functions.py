"""What tells one version of a memoized function from another."""

import contextlib
import decimal
import functools
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType

from warmstart.probe.secrets import may_be_secret, may_hold_password
from warmstart.probe.sources import Walk, is_a, namespace
from warmstart.probe.sources.reads import Reads


@functools.lru_cache(maxsize=1024)
def version_of(function: Callable[..., object], classes: tuple[type, ...]) -> "Version":
    """`classes` are those of its arguments, whose methods it may call."""
    return Version(function, classes)


class Version:
    """A function's code, the program's code that it calls, and the values that those read."""

    def __init__(self, function: Callable[..., object], classes: tuple[type, ...]) -> None:
        self._function, self._classes = function, classes
        self._digest, self._reads = "", Reads()
        self.is_private = False  # its digest would let a reader test guesses at a password
        self._calls: list[None] = []  # those under way, on any thread

    def digest(self) -> str:
        """It is taken at the first call, and again when the program has changed such a value."""
        if not self._digest or (not self._calls and self._reads.have_changed()):
            walk = _MemoWalk(_package_of(getattr(self._function, "__module__", "")))
            walk.reads = reads = Reads()
            walk.add((self._function, inspect.unwrap(self._function), self._classes))
            digest = walk.digest(always=True)
            self.is_private = self.is_private or walk.has_secret
            self._digest, self._reads = digest, reads
        return self._digest + _decimal_context()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """What the function itself changes, such as a count of its calls, makes no new version."""
        self._calls.append(None)
        try:
            yield
        finally:
            self._reads.accept_changes()
            self._calls.pop()


class _MemoWalk(Walk):
    """Other installed packages count by name and version, and their objects, such as a client, by
    their class. Or no two processes would agree.
    """

    def __init__(self, home: str) -> None:
        super().__init__(self._parts)
        self._home = home
        self._has_secret_argument = False

    @property
    def has_secret(self) -> bool:
        """Known once it is done."""
        return self._has_secret_argument or any(
            may_be_secret(name, os.environ[name]) for name in self.variables & os.environ.keys()
        )

    # A memoized function is cached whatever it reads, so every argument and variable has to count.

    def _cover_arguments(self, words: list[str]) -> None:
        self._has_secret_argument = may_hold_password(words)
        self.add(tuple(words))

    def _may_cover(self, name: str, value: str) -> bool:
        return True

    def own_module(self, name: str) -> object:
        if name not in sys.modules and name.rpartition(".")[0] in ("", *sys.modules):
            with contextlib.suppress(ImportError, OSError):
                spec = importlib.util.find_spec(name)
                return spec and spec.origin and Path(spec.origin).read_bytes()
        return sys.modules.get(name)

    def _parts(self, value: object) -> object:
        if is_a(value, ModuleType):
            name = namespace(value).get("__name__")
            return (name, _release_of(name)) if self._is_foreign(name) else None
        if isinstance(value, FunctionType | type):
            is_foreign = self._is_foreign(value.__module__)
            named = value.__module__, value.__qualname__, _release_of(value.__module__)
            return named if is_foreign else None
        if wrapped := namespace(value).get("__wrapped__"):
            return (wrapped,)
        kind = type(value)
        is_stateful = self._is_foreign(kind.__module__) and not hasattr(kind, "__array__")
        return (kind,) if is_stateful else None

    def _is_foreign(self, module: object) -> bool:
        file = str(namespace(sys.modules.get(str(module))).get("__file__"))
        package = _package_of(module)
        return package == "warmstart" or (package != self._home and "-packages/" in file)


def _decimal_context() -> str:
    """Arithmetic reads it with no name in the code. Its flags are results, and not settings."""
    now = decimal.getcontext()
    traps = sorted(signal.__name__ for signal, is_on in now.traps.items() if is_on)
    return ascii([now.prec, now.rounding, now.Emin, now.Emax, now.capitals, now.clamp, traps])


def _release_of(module: object) -> str:
    version = namespace(sys.modules.get(_package_of(module))).get("__version__")
    return str(version) if _package_of(module) != "warmstart" else ""


def _package_of(module: object) -> str:
    return str(module).partition(".")[0]
