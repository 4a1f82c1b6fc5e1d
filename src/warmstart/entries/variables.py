"""Sees which variables of the environment a memoized function reads, however it names them."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from types import CodeType, FrameType
from typing import Any

from warmstart.probe.sources.ownership import is_python

# In place of a name, for code that has gone through all of them.
ALL = "*"
# These only pass a read on.
_BETWEEN = "os", "collections", "collections.abc", "_collections_abc"

_lock = threading.Lock()
# For each call that is under way: its code, and the names that it has read.
_calls: list[tuple[Collection[CodeType], set[str]]] = []


@contextlib.contextmanager
def read_by(code: Collection[CodeType]) -> Iterator[set[str]]:
    """On any thread, also through Python's own modules. Other libraries' reads do not count."""
    call = code, set[str]()
    with _lock:
        if not _calls:
            _wrap_each(_noting)
        _calls.append(call)
    try:
        yield call[1]
    finally:
        with _lock:
            _calls[:] = [each for each in _calls if each is not call]
            if not _calls:
                _wrap_each(lambda convert, _: getattr(convert, "stock", convert))


def values_of(names: Collection[str], environ: Mapping[str, str]) -> list[tuple[str, str | None]]:
    """For a key. A call that is under way may be the caller, and then depends on them too."""
    for _, read in [*_calls]:
        read.update(names)
    return [(name, environ.get(name)) for name in sorted(environ if ALL in names else names)]


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


def _wrap_each(wrap: Callable[[Any, bool], object]) -> None:
    """`os.environ` encodes each name that is asked for, and decodes each that it lists."""
    for environ in (os.environ, os.environb):
        for name, is_listing in (("encodekey", False), ("decodekey", True)):
            if hasattr(environ, name):  # a test may have put a dict there
                setattr(environ, name, wrap(getattr(environ, name), is_listing))


def _noting(convert: Callable[[Any], Any], is_listing: bool) -> Callable[[Any], Any]:
    def noted(name: Any) -> Any:
        converted, frame = convert(name), sys._getframe(1)
        # Python's own modules list all variables only to find a few, as urllib does its proxies.
        reader = _first_beyond(frame, _BETWEEN.__contains__ if is_listing else is_python)
        for code, names in [*_calls]:
            if reader in code:
                names.add(ALL if is_listing else os.fsdecode(name))
        return converted

    noted.stock = convert  # type: ignore[attr-defined]
    return noted


def _first_beyond(frame: FrameType, is_between: Callable[[Any], bool]) -> CodeType:
    while frame.f_back and (
        is_between(module := frame.f_globals.get("__name__")) or "probe." in str(module)
    ):
        frame = frame.f_back
    return frame.f_code
