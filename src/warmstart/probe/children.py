"""Keeps the probe in the processes that this one starts, whatever it does to their PYTHONPATH.

Agents such as `opentelemetry-instrument` put a `sitecustomize` of their own first, and Inductor
gives its workers a path made from `sys.path`. Here the probe's folder goes back in front, as the
variable leaves this process; `os.environ` still shows what the program has set.

Every Python process pays for this file, so it imports nothing that start-up has not loaded.
"""

from __future__ import annotations

import os

from . import variables
from .imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

BOOT = os.path.join(os.path.dirname(__file__), "boot")

_kept: dict[str, str] = {}
_is_patched = False
# Called with the variables that `Popen` is given for a child. It may change them.
before_popen: Callable[[dict[str, str]], None] | None = None


def keep_probe() -> None:
    global _is_patched
    if variables.CHANNEL not in os.environ:
        return
    _kept.update({n: value for n, value in os.environ.items() if n.startswith(variables.PREFIX)})
    if _is_patched:
        return
    _is_patched = True
    _wrap(os, "putenv", _putenv)
    _wrap(os, "unsetenv", _unsetenv)
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        _wrap(os, name, _execute)
    after_import("subprocess", lambda module: _wrap(module.Popen, "__init__", _popen))


def let_go() -> None:
    _kept.clear()


def boot_first(path: str) -> str:
    """A value of PYTHONPATH with which Python loads the probe."""
    rest = [entry for entry in path.split(os.pathsep) if entry != BOOT] if path else []
    return os.pathsep.join([BOOT, *rest])


def _with_probe(environ: Mapping[Any, Any] | None, program: Any) -> Mapping[Any, Any] | None:
    """An environment made from nothing is left so, unless it is meant for a Python."""
    if environ is None or not _kept:
        return environ
    try:
        given = {os.fsdecode(name): os.fsdecode(value) for name, value in environ.items()}
        is_python = os.path.basename(os.fsdecode(program)).startswith(("python", "pypy"))
    except (AttributeError, TypeError):
        return environ  # the caller's error, which the real function will name
    if variables.CHANNEL not in given:
        if not (is_python or "PYTHONPATH" in given):
            return environ
        given.update(_kept)
    return {**given, "PYTHONPATH": boot_first(given.get("PYTHONPATH", ""))}


def _putenv(original: Callable[..., None], name: Any, value: Any) -> None:
    is_path = _kept and os.fsdecode(name) == "PYTHONPATH"
    original(name, boot_first(os.fsdecode(value)) if is_path else value)


def _unsetenv(original: Callable[..., None], name: Any) -> None:
    if _kept and os.fsdecode(name) == "PYTHONPATH":
        os.putenv(name, "")
    elif os.fsdecode(name) not in _kept:
        original(name)


def _execute(original: Callable[..., Any], path: Any, argv: Any, env: Any, **options: Any) -> Any:
    return original(path, argv, _with_probe(env, path), **options)


def _popen(
    original: Callable[..., None], popen: Any, args: Any, *more: Any, **options: Any
) -> None:
    if "env" in options:
        program = args[0] if isinstance(args, (list, tuple)) and args else args
        given = options["env"]
        options["env"] = environ = _with_probe(given, program)
        if before_popen and environ is not given and isinstance(environ, dict):
            before_popen(environ)
    original(popen, args, *more, **options)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    for attribute in ("__name__", "__qualname__", "__doc__"):
        setattr(replacement, attribute, getattr(original, attribute))
    # Where pickle will find it, which for a function of `os` is not where the original is from.
    replacement.__module__ = getattr(owner, "__module__", owner.__name__)
    replacement.__wrapped__ = original  # type: ignore[attr-defined]
    if original in os.supports_fd:
        os.supports_fd.add(replacement)
    setattr(owner, name, replacement)
