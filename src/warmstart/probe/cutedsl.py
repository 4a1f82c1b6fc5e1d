"""CuTeDSL. Written from the source of 4.9, and not run on a GPU. It never caches `cute.compile`."""

from __future__ import annotations

import inspect
import threading
from typing import Any

from . import supervisor
from .patches import Original, wraps


class _Thread(threading.local):
    kernel = "unnamed"


_thread = _Thread()


@wraps("cutlass.base_dsl.dsl", "BaseDSL.compile_and_cache")
def _gate(original: Original, *args: Any, **kwargs: Any) -> Any:
    arguments = inspect.signature(original).bind(*args, **kwargs).arguments
    _thread.kernel = arguments.get("function_name", "unnamed")
    with supervisor.gate():
        return original(*args, **kwargs)


@wraps("cutlass.base_dsl.compiler", "Compiler.compile")
def _compile(original: Original, *args: Any, **kwargs: Any) -> Any:
    with supervisor.compiling("cutedsl", f"kernel {_thread.kernel}"):
        return original(*args, **kwargs)
