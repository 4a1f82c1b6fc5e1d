"""Finds out which files get opened, by whatever code: a hook in Python would miss safetensors."""

import contextlib
import ctypes
import os
import struct

_IN_OPEN, _IN_ONESHOT, _IN_Q_OVERFLOW = 0x20, 0x80000000, 0x4000
_EVENT = struct.Struct("iIII")  # one about a file has no name after it


class Opens:
    """It cannot tell one process of this host from another."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._watches: dict[str, int] = {}
        self._unopened: set[int] = set()

    def watch(self, path: str) -> None:
        mask = ctypes.c_uint32(_IN_OPEN | _IN_ONESHOT)
        if (watch := self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask)) >= 0:
            self._watches[path] = watch
            self._unopened.add(watch)

    def unopened(self) -> set[str]:
        """Since each was watched. One that the kernel would not watch is never among them."""
        with contextlib.suppress(BlockingIOError):
            while self._unopened and self._descriptor >= 0:
                for watch, mask, _, _ in _EVENT.iter_unpack(os.read(self._descriptor, 1 << 16)):
                    self._unopened -= self._unopened if mask & _IN_Q_OVERFLOW else {watch}
        return {path for path, watch in self._watches.items() if watch in self._unopened}

    def close(self) -> None:
        """What it has found stays known."""
        self.unopened()
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1
