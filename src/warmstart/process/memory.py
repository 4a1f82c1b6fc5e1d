"""Keeps the supervisor small. It lives as long as a server, and glibc would hold on to the
buffers of its largest transfer.
"""

import contextlib
import ctypes

_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """Before any thread starts. The heaps of other threads cannot be trimmed at their ends."""
    with contextlib.suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def give_back() -> None:
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
