"""The compilers' variables that a program sets after it has imported its first framework.

A run's factors are known by then, and Inductor's and TileLang's keys hold only some variables.
Frameworks set these too, and only when they compile. So it matters who has set one.
"""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .. import variables
from ..replicas import is_per_replica
from ..secrets import may_be_secret
from .ownership import is_framework, is_python

_reaches_code = re.compile(
    r"""(?!.*_(?:DIR|HOME|THREADS|AUTOTUNING)$) (?:TORCHINDUCTOR|TRITON|TILELANG|NVCC)_\w+
    | ATEN_CPU_CAPABILITY | CC | CXX | (?:C|CXX|CPP|LD)FLAGS | CPATH | C(?:PLUS)?_INCLUDE_PATH""",
    re.VERBOSE,
).fullmatch


@functools.cache
def watch(frameworks: tuple[str, ...], after_change: Callable[[str], None]) -> None:
    """Takes the packages that are no part of the program."""
    for method in ("__setitem__", "__delitem__"):
        noted = _noting(getattr(type(os.environ), method), frameworks, after_change)
        setattr(type(os.environ), method, noted)


def current() -> tuple[tuple[str, str | None], ...]:
    """Also those that an ancestor of this process has set."""
    names = os.environ.get(variables.LATE, "").split()
    found = [(name, os.environ.get(name)) for name in names]
    return tuple(each for each in found if not may_be_secret(each[0], each[1] or ""))


def _noting(
    change: Callable[..., None], frameworks: tuple[str, ...], after_change: Callable[[str], None]
) -> Callable[..., None]:
    @functools.wraps(change)
    def noted(environ: Any, name: Any, *value: object) -> None:
        is_ours = type(name) is str and _reaches_code(name) and not is_per_replica(name)
        is_new = is_ours and (environ.get(name),) != value
        change(environ, name, *value)
        if is_new and is_program(sys._getframe(1), frameworks):
            names = {*environ.get(variables.LATE, "").split(), name}
            environ[variables.LATE] = " ".join(sorted(names))
        if type(name) is str:
            after_change(name)

    return noted


def is_program(frame: FrameType | None, frameworks: tuple[str, ...]) -> bool:
    """Whether the program has made that call, through Python's own modules and the probe."""
    while frame and _is_between(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    module = str(frame.f_globals.get("__name__")) if frame else "builtins"
    return not (is_framework(module) or module.partition(".")[0] in frameworks)


def _is_between(module: str) -> bool:
    return is_python(module) or module.endswith("probe.children")
