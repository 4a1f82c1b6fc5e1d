"""Numba. It caches only functions that ask for it with `cache=True`."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import sys
import threading
import weakref
from pathlib import Path
from typing import Any

from ... import caches, stock, supervisor
from ...hooks import Call, Kind, hook
from ...records import CPU, CacheFolder, Compiler
from ...sources import Watch
from .entries import CacheFile
from .functions import FunctionWalk, declared_types
from .linking import prepare_for_callers

_CACHING = "numba.core.caching"
_ENTRY = r"[0-9a-f]{64}\.nbc"
_CACHE = CacheFolder("NUMBA_CACHE_DIR", "cache/numba", layout=_ENTRY, atomic=_ENTRY)
_NO_CACHE = "it does not have cache=True"
_FROM_IR = "Numba caches no stencil, and no loop or block that it takes out of a function"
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


class _CurrentFunction(threading.local):
    compiling = False
    looked_up: tuple[object, CacheFile | None] = None, None  # the last to ask its cache


_thread = _CurrentFunction()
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
    _ufunc_options[self.py_func] = sorted(flags.values().items()), declared_types(locals)
    return call()


@hook(
    Kind.KEY,
    _CACHING,
    "Cache.load_overload(self, sig, target_context) -> CompileResult | CodeLibrary | None",
)
def _look_up(call: Call, self: Any, sig: Any, target_context: Any) -> Any:
    """Numba (0.65, 0.68) goes by the function's own file, and not by what it calls or freezes.

    Here the source digest names the entry. So versions of a function lie side by side, and its
    file, its line and its folder may change.
    """
    function = self._py_func
    if not caches.has_workspace():
        _thread.looked_up = function, None
        return call()
    target_context.refresh()
    options = _owners[self]() if self in _owners else _ufunc_options.get(function)
    if options is None or type(self).__name__ != "FunctionCache":
        # Such as the loop around a `guvectorize`. Its file and its line stand for its layout.
        options = options, self._impl.filename_base, _source_of(function)
    walk = FunctionWalk(function, (options, getattr(sig, "args", sig)))
    signature = ascii([sig, target_context.codegen().magic_tuple()])
    self._cache_file = entry = CacheFile(caches.folder(_CACHE), walk, signature)
    _thread.looked_up = function, entry
    if entry.why_never_kept:
        return None

    def load() -> Any:
        with contextlib.suppress(ImportError):  # of a module that it was compiled beside
            if (loaded := call()) is not None:
                prepare_for_callers(loaded)
            return loaded

    if (found := supervisor.look_up(load, lambda found: found is not None, entry.path)) is None:
        for folder in _usual_folders(function.__code__.co_filename):
            stock.tell_if_set_aside("Numba", _CACHE, f"{folder}/{self._impl.filename_base}.nbi")
    return found


def _usual_folders(source: str) -> tuple[str, str]:
    """Numba takes the second if it cannot write to the first."""
    folder = Path(os.path.abspath(source)).parent
    of_user = f"{folder.name}_{hashlib.sha1(os.fsencode(folder)).hexdigest()}"
    return (
        f"{folder}/__pycache__",
        f"{os.environ.get('XDG_CACHE_HOME', '~/.cache')}/numba/{of_user}",
    )


def _source_of(function: Any) -> bytes | None:
    with contextlib.suppress(OSError):
        return Path(function.__code__.co_filename).read_bytes()
    return None


@hook(Kind.COMPILE, _PIPELINE, "CompilerBase.compile_extra(self, func) -> CompileResult")
def _compile_function(call: Call, self: Any, func: Any) -> Any:
    return _compile(call, self, func)


@hook(
    Kind.COMPILE,
    _PIPELINE,
    "CompilerBase.compile_ir(self, func_ir, lifted, lifted_from) -> CompileResult",
)
def _compile_ir(call: Call, self: Any, func_ir: Any) -> Any:
    is_stencil = func_ir.func_id.func_name.startswith("__numba_stencil_")  # and then an address
    code = func_ir.dump_to_string() if is_stencil else ""
    return _compile(call, self, func_ir.func_id.func, code, _FROM_IR)


def _holds_objects(result: Any) -> bool:
    """As `CompileResultCacheImpl.check_cachable` has it."""
    has_pointers = getattr(result.library, "has_dynamic_globals", False)
    return has_pointers or not all(each.can_cache for each in result.lifted or ())


def _compile(
    call: Call, pipeline: Any, function: Any, code: str = "", why_unasked: str = _NO_CACHE
) -> Any:
    """`code` tells it from others, if a digest of the function would not last. `why_unasked` is
    the reason if no cache was asked for it.
    """
    if _thread.compiling:  # what a function calls is part of its compile
        return call()
    name = f"{function.__module__}.{function.__qualname__}"
    (asked, entry), _thread.looked_up = _thread.looked_up, (None, None)
    if asked is function and entry:
        walk, reason = entry.walk, entry.why_never_kept
    else:
        walk, reason = FunctionWalk(function, None), "" if asked is function else why_unasked
    uncached = supervisor.Uncached(reason, code or walk.digest(always=True)) if reason else None
    what = f"function {name} {pipeline.state.args}"
    with supervisor.compiling("numba", what, uncached) as is_not_cached, Watch() as watch:
        watch.cover(walk)
        _thread.compiling = True
        try:
            result = call()
            if watch.doubt:
                is_not_cached(f"its compile reads {watch.doubt}")
            elif _holds_objects(result):
                is_not_cached("Numba caches no code that holds a pointer or a Python object")
            return result
        finally:
            _thread.compiling = False
            if watch.doubt != walk.doubt:
                walk.note_unseen_read(watch.doubt)
