"""What tells one version of a memoized function from another."""

import contextlib
import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType

from warmstart.probe.sources import Walk, is_a, namespace


@functools.lru_cache(maxsize=1024)
def code_digest(function: Callable[..., object], classes: tuple[type, ...]) -> str:
    """Of its code, of the program's code that it calls, and of the values that those read.

    `classes` are those of its arguments, whose methods it may call. The digest is taken at the
    function's first call, when all that it calls has been defined.
    """
    walk = _MemoWalk(_package_of(getattr(function, "__module__", "")))
    walk.add((function, inspect.unwrap(function), classes))
    return walk.digest(always=True)


class _MemoWalk(Walk):
    """Other installed packages count by name, and their objects, such as a client, by their class.
    Or no two processes would agree.
    """

    def __init__(self, home: str) -> None:
        super().__init__(self._parts)
        self._home = home

    def own_module(self, name: str) -> object:
        if name not in sys.modules and name.rpartition(".")[0] in ("", *sys.modules):
            with contextlib.suppress(ImportError, OSError):
                spec = importlib.util.find_spec(name)
                return spec and spec.origin and Path(spec.origin).read_bytes()
        return sys.modules.get(name)

    def _parts(self, value: object) -> object:
        if is_a(value, ModuleType):
            name = namespace(value).get("__name__")
            return name if self._is_foreign(name) else None
        if isinstance(value, FunctionType | type):
            is_foreign = self._is_foreign(value.__module__)
            return (value.__module__, value.__qualname__) if is_foreign else None
        if wrapped := namespace(value).get("__wrapped__"):
            return (wrapped,)
        kind = type(value)
        is_stateful = self._is_foreign(kind.__module__) and not hasattr(kind, "__array__")
        return (kind,) if is_stateful else None

    def _is_foreign(self, module: object) -> bool:
        file = str(namespace(sys.modules.get(str(module))).get("__file__"))
        package = _package_of(module)
        return package == "warmstart" or (package != self._home and "-packages/" in file)


def _package_of(module: object) -> str:
    return str(module).partition(".")[0]
