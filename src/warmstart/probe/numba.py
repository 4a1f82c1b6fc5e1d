"""Numba. It caches only functions that ask for it with `cache=True`."""

from __future__ import annotations

import hashlib
import threading
from typing import Any

from . import supervisor
from .patches import Original, wraps

_CACHING = "numba.core.caching"


class _Thread(threading.local):
    compiling = False
    saving = ""


_thread = _Thread()


@wraps(_CACHING, "Cache.load_overload")
def _look_up(original: Original, *args: Any, **kwargs: Any) -> Any:
    return supervisor.look_up(lambda: original(*args, **kwargs), lambda found: found is not None)


@wraps("numba.core.compiler", "CompilerBase.compile_extra")
@wraps("numba.core.compiler", "CompilerBase.compile_ir")
def _compile(original: Original, pipeline: Any, *args: Any, **kwargs: Any) -> Any:
    if _thread.compiling:  # what a function calls is part of its compile
        return original(pipeline, *args, **kwargs)
    subject: Any = args[0] if args else kwargs.get("func", kwargs.get("func_ir"))
    function = subject.func_id.func if hasattr(subject, "func_id") else subject
    name = f"{function.__module__}.{function.__qualname__}"
    with supervisor.compiling("numba", f"function {name} {pipeline.state.args}"):
        _thread.compiling = True
        try:
            return original(pipeline, *args, **kwargs)
        finally:
            _thread.compiling = False


@wraps(_CACHING, "_SourceFileBackedLocatorMixin.get_source_stamp")
def _stamp_by_content(original: Original, locator: Any) -> Any:
    """Numba 0.65 goes by the source's modification time, which differs between hosts."""
    try:
        with open(locator._py_file, "rb") as file:
            return hashlib.sha256(file.read()).digest()
    except OSError:
        return original(locator)


@wraps(_CACHING, "IndexDataCacheFile.save")
def _save(original: Original, index: Any, key: Any, data: Any) -> Any:
    _thread.saving = hashlib.sha256(ascii(key).encode()).hexdigest()[:16]
    with supervisor.writing():
        return original(index, key, data)


@wraps(_CACHING, "IndexDataCacheFile._data_name")
def _name_by_signature(original: Original, index: Any, number: int) -> str:
    """Numba 0.65 and 0.68 number these files, so two writers give one name to different code."""
    return f"{_thread.saving}.{original(index, number)}"
