"""Lets the supervisor see from outside which processes have the probe.

Such a process maps one of the probe's files into its memory. Like the hooks, the mapping passes to
a fork and is lost in an exec, and `/proc/PID/maps` lists it beside the frameworks' libraries.
"""

from __future__ import annotations

import contextlib
import functools
import os

FILE = "/probe/boot/sitecustomize.py"


@functools.cache
def show() -> None:
    """Through C, since Python's own `mmap` would hold a descriptor open."""
    import ctypes
    import mmap

    path = os.path.dirname(os.path.dirname(__file__)) + FILE
    with contextlib.suppress(OSError), open(path, "rb") as file:
        size, offset = ctypes.c_size_t(1), ctypes.c_long(0)
        ctypes.CDLL(None).mmap(None, size, mmap.PROT_READ, mmap.MAP_PRIVATE, file.fileno(), offset)
