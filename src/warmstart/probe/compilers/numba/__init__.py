"""Numba. It caches only functions that ask for it with `cache=True`."""

from __future__ import annotations

import hashlib
import importlib
import os
import sys
import threading
import weakref
from typing import Any

from ... import caches, supervisor
from ...hooks import Call, Kind, hook
from ...records import CPU, Cache, Compiler
from ...sources import is_framework
from .functions import function_digest

CACHING = "numba.core.caching"
_CACHE = Cache("NUMBA_CACHE_DIR", "cache/numba")
_PIPELINE = "numba.core.compiler"


def _trial() -> None:
    numba = importlib.import_module("numba")
    numba.njit(cache=True)(lambda x: x + 1)(1)
    numba.stencil(lambda x: x[0])(sys.modules["numpy"].ones(1))  # which is compiled from its IR
    numba.vectorize(["i8(i8)"])(lambda x: x)
    numba.cfunc("i8(i8)", cache=True)(lambda x: x)


COMPILER = Compiler(
    caches=(_CACHE,),
    factors=("NUMBA_.*",),
    needs=("package:(?:numba|numba-cuda|llvmlite|numpy)", *CPU),
    uses=("cuda",),
    libraries=("/numba/_dispatcher.",),
    too_late=lambda: "numba",
    trial=_trial,
)


class _Thread(threading.local):
    compiling = False
    looked_up: object = None  # the last function to ask its cache


_thread = _Thread()
# A cache does not know whose it is, and so not its options. A ufunc's two caches share a function.
_owners: weakref.WeakKeyDictionary[Any, weakref.ref[Any]] = weakref.WeakKeyDictionary()
_ufunc_options: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()


@hook(Kind.KEY, "numba.core.dispatcher", "Dispatcher.enable_caching(self) -> None")
@hook(Kind.KEY, "numba.core.ccallback", "CFunc.enable_caching(self) -> None")
def _note_owner(call: Call, self: Any) -> Any:
    result = call()
    _owners[self._cache] = weakref.ref(self)
    return result


@hook(
    Kind.KEY,
    "numba.np.ufunc.ufuncbuilder",
    "UFuncDispatcher._compile_core(self, sig, flags, locals) -> CompileResult",
)
def _note_ufunc(call: Call, self: Any, flags: Any, locals: Any) -> Any:
    _ufunc_options[self.py_func] = sorted(flags.values().items()), dict(locals)
    return call()


@hook(
    Kind.KEY,
    CACHING,
    "Cache.load_overload(self, sig, target_context) -> CompileResult | CodeLibrary | None",
)
def _look_up(call: Call, self: Any, sig: Any, target_context: Any) -> Any:
    """Numba (0.65, 0.68) goes by the function's own file, and not by what it calls or freezes.

    Here the source digest names the function's index. So versions of it lie side by side, and its
    file, its line and its folder may change. Each signature has an index of its own, since a
    borrowed file never replaces one that is here.
    """
    function, at = self._py_func, ""
    _thread.looked_up = function
    if caches.has_workspace() and not is_framework(function.__globals__.get("__name__", "")):
        target_context.refresh()
        options = _owners[self]() if self in _owners else _ufunc_options.get(function)
        if options is None or type(self).__name__ != "FunctionCache":
            # Such as the loop around a `guvectorize`. Its file and its line stand for its layout.
            options = options, self._impl.filename_base, self._impl.locator.get_source_stamp()
        digest = function_digest(function, options)
        os.makedirs(folder := caches.folder(_CACHE), exist_ok=True)
        key = self._index_key(sig, target_context.codegen())
        entry = hashlib.sha256(ascii([digest, key]).encode()).hexdigest()[:32]
        name, index = function.__name__.strip("<>")[:50], sys.modules[CACHING].IndexDataCacheFile
        # Stored snapshots may have one index for all of a function's signatures.
        self._cache_file = index(folder, f"{name}-{digest}", digest)
        supervisor.await_restore()
        if key not in self._cache_file._load_index():
            self._cache_file = index(folder, f"{name}-{entry}", digest)
            at = f"{folder}/{entry}"
    caches.check_place("numba", self._cache_file._cache_path, _CACHE)
    return supervisor.look_up(call, lambda found: found is not None, at)


@hook(Kind.COMPILE, _PIPELINE, "CompilerBase.compile_extra(self, func) -> CompileResult")
def _compile_function(call: Call, self: Any, func: Any) -> Any:
    return _compile(call, self, func)


@hook(
    Kind.COMPILE,
    _PIPELINE,
    "CompilerBase.compile_ir(self, func_ir, lifted, lifted_from) -> CompileResult",
)
def _compile_ir(call: Call, self: Any, func_ir: Any) -> Any:
    return _compile(call, self, func_ir.func_id.func)


def _compile(call: Call, pipeline: Any, function: Any) -> Any:
    if _thread.compiling:  # what a function calls is part of its compile
        return call()
    name = f"{function.__module__}.{function.__qualname__}"
    is_uncached = _thread.looked_up is not function and caches.has_workspace()
    code = function_digest(function, None, is_cached=False) if is_uncached else None
    with supervisor.compiling("numba", f"function {name} {pipeline.state.args}", uncached=code):
        _thread.compiling = True
        try:
            return call()
        finally:
            _thread.compiling = False
