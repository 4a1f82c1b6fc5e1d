"""Sees whether the program's code, as a compile runs it, reads anything that a digest lacks.

That is a file, a module that was not loaded, a variable that no code names, another process or a
socket. Python's audit events tell of most of them. The compiler's own reads do not count.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .ownership import is_framework
from .walk import Walk

_SOURCES = {
    **dict.fromkeys(("open", "os.listdir", "os.scandir", "ctypes.dlopen"), "a file"),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn"), "another process"),
    **dict.fromkeys(("socket.connect", "sqlite3.connect"), "a connection"),
}
# What these read is their own business, even if the program's code has called them.
_UNSUSPECTED = (
    *("numba.", "llvmlite.", "triton.", "sympy.", "torch._", "torch.fx.", "torch.utils."),
    *("torch.cuda.", "torch.autograd.", "vllm.", f"{(__package__ or '').partition('.')[0]}."),
    *("importlib._bootstrap", "_frozen_importlib", "zipimport.", "logging.", "warnings."),
    *("linecache.", "traceback.", "inspect."),
)
_get_variable = type(os.environ).__getitem__


class _OpenWatches(threading.local):
    watches: tuple[Watch, ...] = ()


_thread = _OpenWatches()
_listening: set[Watch] = set()
# Called when a lookup or a compile has ended, with all that were within it.
after_each: list[Callable[[], None]] = []


class Watch:
    """It lasts for a `with` block, on one thread. It costs nothing until it covers some code."""

    def __init__(self) -> None:
        self.doubt = ""  # the first thing that was read, or that a walk could not take in
        self._runnable: set[CodeType] = set()
        self._variables: set[str] = set()
        self._has_covered = False

    def __enter__(self) -> Watch:
        _thread.watches += (self,)
        return self

    def __exit__(self, *_: object) -> None:
        _thread.watches = _thread.watches[:-1]
        if outer := self.current():
            outer.doubt = outer.doubt or self.doubt
        else:
            for action in after_each:
                action()
        if self in _listening:
            _listening.remove(self)
            if not _listening:
                type(os.environ).__getitem__ = _get_variable  # type: ignore[method-assign]

    @staticmethod
    def current() -> Watch | None:
        return _thread.watches[-1] if _thread.watches else None

    @staticmethod
    def is_compiling() -> bool:
        """As opposed to looking up the code that the program has asked for."""
        return any(watch._has_covered for watch in _thread.watches)

    def cover(self, walk: Walk) -> None:
        """Call it within the block, once the walk is done."""
        self.doubt, self._has_covered = self.doubt or walk.doubt, True
        self._runnable |= walk.runnable
        self._variables |= walk.variables
        if self._runnable:
            _listen()
            _listening.add(self)
            type(os.environ).__getitem__ = _get_watched_variable  # type: ignore[method-assign]

    def _note(self, what: str, frame: FrameType | None) -> None:
        while frame and not self.doubt:
            if frame.f_code in self._runnable:
                self.doubt = f"{what}, in `{frame.f_code.co_name}`"
            elif f"{frame.f_globals.get('__name__')}.".startswith(_UNSUSPECTED):
                return
            frame = frame.f_back


@functools.cache
def _listen() -> None:
    """Python never lets go of an audit hook, so only a process that needs one gets it."""
    sys.addaudithook(_hear)
    sys.meta_path.insert(0, _Imports())


def _hear(event: str, arguments: tuple[Any, ...], listening: set[Watch] = _listening) -> None:
    """Python still calls this as it exits, when it has cleared this module's globals."""
    if listening and event in _SOURCES and not (event == "open" and arguments[2] & os.O_WRONLY):
        for watch in _thread.watches:
            watch._note(_SOURCES[event], sys._getframe(1))


def _get_watched_variable(environ: Any, name: str) -> str:
    for watch in _thread.watches:
        if name not in watch._variables:
            watch._note("a variable", sys._getframe(1))
    return _get_variable(environ, name)


class _Imports:
    """A finder that finds nothing. No audit event tells of `importlib.import_module`."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if _thread.watches and not is_framework(name):
            frame: FrameType | None = sys._getframe(1)
            while frame and "importlib" in str(frame.f_globals.get("__name__")):
                frame = frame.f_back
            for watch in _thread.watches:
                watch._note(f"the module {name}", frame)
