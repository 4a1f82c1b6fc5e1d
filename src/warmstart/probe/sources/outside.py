"""The ways to read from outside of which Python tells no `Watch`. A walk looks out for these."""

from __future__ import annotations

import contextlib
import io
import re
import sys
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from .installed import native_digest
from .ownership import is_a, namespace

# The names of functions and methods that ask the host.
_QUESTIONS = {
    *("exists", "isfile", "isdir", "is_file", "is_dir", "stat", "getsize", "getmtime", "readlink"),
    *("getcwd", "cwd", "cpu_count", "sched_getaffinity", "get_num_threads", "gethostname", "uname"),
    *("today", "now", "localtime"),
}
# A package, and the name of a function in it. `posix` has the functions of `os` that are in C.
_asks = re.compile(
    r"""(?:posix|time)\ (?!fspath|write|sleep|perf_counter|monotonic|process_time|struct_time).*
    | (?:sys|numpy|locale|_locale|linecache|sysconfig|gc)\ get.* | (?:decimal|platform)\ .*""",
    re.VERBOSE,
).fullmatch


def question_among(names: set[str], values: Iterable[Any]) -> str:
    """Takes the names and the values that a function uses."""
    asked = [*sorted(names & _QUESTIONS), *(each.__name__ for each in values if is_question(each))]
    return f"what `{asked[0]}` says on this host" if asked else ""


def is_question(value: Any) -> bool:
    """A call to the system, to the clock, for a random number, or for the process's settings."""
    if not is_a(value, BuiltinFunctionType, MethodType, FunctionType, type):
        return False
    if not is_a(value, type) and is_shared_generator(getattr(value, "__self__", None)):
        return True
    package = str(value.__module__).partition(".")[0]
    return bool(_asks(f"{package} {getattr(value, '__name__', '')}"))


def is_shared_generator(value: object) -> bool:
    """`numpy.random.rand` is a method of one, whose state is new in every process."""
    homes = {"random": "_inst", "numpy.random.mtrand": "_rand"}
    generators = [namespace(sys.modules.get(module)).get(name) for module, name in homes.items()]
    return value is not None and any(value is each for each in generators)


def native_reader(value: Any) -> str:
    """Describes an object that reads without Python, and is empty for any other."""
    if native := native_digest(value):
        return f"whatever `{native[0]}` does, which is not Python"
    bases = {f"{each.__module__}.{each.__name__}" for each in type(value).__mro__}
    if bases & {"ctypes.CDLL", "_ctypes.CFuncPtr", "_ctypes.PyCFuncPtr", "_cffi_backend.Lib"}:
        return "whatever a C library does"
    is_file = is_a(value, io.FileIO, io.BufferedReader, io.BufferedRandom, io.TextIOWrapper)
    with contextlib.suppress(ValueError):  # it is closed
        if "sqlite3.Connection" in bases or (is_file and value.readable()):
            return "a file that was open"
    return ""
