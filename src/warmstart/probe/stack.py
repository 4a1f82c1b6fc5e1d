"""Gives a compile, or a large import, a Python stack that is in one piece.

Python (3.11 to 3.13) maps its stack in chunks of 16 kB, and unmaps each as soon as it is empty. A
hot call that crosses from one to the next pays for both, and for a page fault. Compilers recurse
deeply, so some calls always do, and a hook's own frames change which.
"""

from __future__ import annotations

from .switches import is_on

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _in_large_frame(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


# A chunk is doubled until the frame fits. So this leaves 512 kB, for some 3,000 frames beneath it.
# Pages that no frame touches take no memory.
_in_large_frame.__code__ = _in_large_frame.__code__.replace(co_stacksize=1 << 16)


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if is_on("stack"):
        return _in_large_frame(function, args, kwargs)
    return function(*args, **kwargs)
