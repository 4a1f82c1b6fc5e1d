"""Spares a warm start of Inductor its tests of the C++ compiler, and its precompiled headers."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import hashlib
import os
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import caches, supervisor
from ..compilers.torch.inductor import BUILD, CACHE, CHECK_BUILD
from ..hooks import Call, Kind, hook
from ..switches import is_on
from . import footprint

# A compiler that lacks an instruction set, as opposed to one that was killed or had no room.
_is_rejection = re.compile(
    "unrecognized command.line option|was not declared|undeclared|does not name a type|unknown type"
).search


class _LastBuild(threading.local):
    build_error = ""


_thread = _LastBuild()
_header_lock = threading.Lock()


@hook(Kind.SPEEDUP, *CHECK_BUILD, replaces=True)
def _keep_verdict(call: Call, self: Any, code: str) -> Any:
    """Every process (torch 2.13, 2.14) would load the test program in a subprocess, and build
    again one that failed. The compiler and the CPU are in the key, so here the verdict is kept.
    """
    if not is_on("compiler-tests"):
        return call()
    supervisor.await_restore()
    compiler = sys.modules["torch._inductor.config"].cpp.cxx
    test = hashlib.sha256(repr([compiler, self.build_arch_flags(), code]).encode()).hexdigest()
    verdict = Path(caches.folder(CACHE), "isa", test[:32])
    for passed in (True, False):
        if verdict.with_suffix(f".{passed}").exists():
            return passed
    _thread.build_error = ""
    passed = call()
    if (passed or _is_rejection(_thread.build_error)) and caches.has_workspace():
        with contextlib.suppress(OSError):
            verdict.parent.mkdir(parents=True, exist_ok=True)
            verdict.with_suffix(f".{passed}").touch()
    return passed


@hook(Kind.SPEEDUP, "torch._inductor.codecache", "build_code_hash(roots, prefix, hasher) -> None")
def _note_hashed(call: Call, roots: list[str] | None) -> Any:
    """`torch_key` reads all of torch's sources, one after another."""
    for root in roots or ():
        footprint.note_sources(root)
    return call()


class _DeferredHeader(str):
    """The path of an empty header, which `_build` swaps for the precompiled one."""

    build: Callable[[], str]

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (os.devnull,)  # a build in another process does without


@hook(
    Kind.SPEEDUP,
    "torch._inductor.codecache",
    "_precompile_header(header, hashable_cmd_line) -> str",
    since="2.8",
    replaces=True,
)
def _defer_header(call: Call) -> str:
    """`CppCodeCache.load_async` (torch 2.13, 2.14) precompiles 147 MB of headers, outside its
    cache, before it sees that the kernel is already built. Put that off until a build needs it.
    """
    if not is_on("headers"):
        return str(call())
    context = contextvars.copy_context()  # Inductor's configuration, for the building thread

    def build() -> str:
        with _header_lock:
            return str(context.run(call))

    header = _DeferredHeader(os.devnull)
    header.build = build
    return header


@hook(Kind.SPEEDUP, *BUILD)
def _build(call: Call, self: Any) -> Any:
    header = getattr(self._build_option, "precompiled_header", None)
    if isinstance(header, _DeferredHeader):
        builder = copy.copy(self)
        builder._include_dirs_args = self._include_dirs_args.replace(header, header.build(), 1)
        return call(self=builder)
    try:
        return call()
    except Exception as error:
        _thread.build_error = str(error)
        raise
