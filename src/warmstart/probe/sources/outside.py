"""The ways to read from outside of which Python tells no `Watch`. A walk looks out for these."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable
from types import BuiltinFunctionType, MethodType
from typing import Any

from .installed import native_digest
from .ownership import is_a, namespace

# The names of functions and methods that ask the host.
_QUESTIONS = {
    *("exists", "isfile", "isdir", "is_file", "is_dir", "stat", "getsize", "getmtime", "readlink"),
    *("getcwd", "cwd", "cpu_count", "sched_getaffinity", "get_num_threads", "gethostname", "uname"),
    *("today", "now", "localtime"),
}
# Of the functions of `os` and `time` that are written in C, these put nothing into code.
_HARMLESS = ("fspath", "sleep", "perf_counter", "monotonic", "process_time", "write")


def question_among(names: set[str], values: Iterable[Any]) -> str:
    """Takes the names and the values that a function uses."""
    asked = [*sorted(names & _QUESTIONS), *(each.__name__ for each in values if is_question(each))]
    return f"what `{asked[0]}` says on this host" if asked else ""


def is_question(value: Any) -> bool:
    """A call to the system, to the clock, or for a random number."""
    if not is_a(value, BuiltinFunctionType, MethodType):
        return False
    if is_shared_generator(getattr(value, "__self__", None)):
        return True
    return value.__module__ in ("posix", "time") and not value.__name__.startswith(_HARMLESS)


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
    is_readable = is_file and not value.closed and value.readable()
    return "a file that was open" if is_readable or "sqlite3.Connection" in bases else ""
