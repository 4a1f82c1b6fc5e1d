"""Triton: kernels, the C launchers beside them, and autotuning."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import sys
import tempfile
import threading
from typing import Any

from .. import caches, supervisor
from ..hooks import Call, Kind, hook
from ..records import Cache, Compiler
from ..sources import Walk, is_a

_CACHE = Cache("TRITON_CACHE_DIR", "cache/triton")
_COMPILER, _FILES = "triton.compiler.compiler", "triton.runtime.cache"
_GLUON = "triton.experimental.gluon._runtime"
_MAKE_IR = "make_ir(self, target, options, codegen_fns, module_map, context) -> module"


def _nothing(out):  # type: ignore[no-untyped-def]  # Triton would read an annotation as a type
    pass


def _trial() -> None:
    """For an H100, which Triton can compile for without one."""
    triton = importlib.import_module("triton")
    gluon = importlib.import_module(_GLUON)
    target = importlib.import_module("triton.backends.compiler").GPUTarget("cuda", 90, 32)
    kernel = triton.jit(_nothing)
    built = triton.compile(triton.compiler.ASTSource(kernel, {"out": "*fp32"}), target)
    with tempfile.NamedTemporaryFile("w", suffix=".ttir") as file:
        print(built.asm["ttir"], file=file, flush=True)
        triton.compile(file.name, target)
    triton.compile(gluon.GluonASTSource(gluon.jit(_nothing), {"out": "*fp16"}), target)
    tuner = triton.autotune([triton.Config({})], [], do_bench=lambda *_, **__: [0.0])(kernel)
    tuner.nargs = {}
    tuner._bench(config=tuner.configs[0])


COMPILER = Compiler(
    caches=(_CACHE,),
    factors=("(?:TRITON|LLVM|MLIR)_.*", "DISABLE_(?:LLVM|PTXAS)_OPT"),
    needs=("package:(?:pytorch-)?triton(?:-rocm|-xpu|-cpu)?",),
    uses=("cuda",),
    defaults={"TRITON_CACHE_AUTOTUNING": "1"},
    excluded=("tmp.pid_*",),
    libraries=("/libtriton.",),
    trial=_trial,
)


class _Thread(threading.local):
    pipeline: contextlib.ExitStack | None = None


_thread = _Thread()


def kernel_parts(value: object) -> object:
    """What a compile reads of one of Triton's objects: see `Walk`."""
    jit = sys.modules.get("triton.runtime.jit")
    if jit and is_a(value, jit.KernelInterface, getattr(jit, "JITCallable", jit.JITFunction)):
        return value.fn, getattr(value, "configs", None)  # type: ignore[attr-defined]
    return None


@hook(Kind.KEY, _COMPILER, "ASTSource.hash(self) -> str", replaces=True)
def _add_sources(call: Call, self: Any) -> Any:
    """Triton's own (3.8, 3.9) leaves out constants that are read from a module, as in
    `sizes.BLOCK`, those that are default arguments, and those that are no `tl.constexpr`.
    """
    own = call()
    if not caches.uses_digests():
        return own
    walk = Walk(kernel_parts)
    walk.add((self.fn, *self.constants.values()))
    digest = walk.digest()
    if not walk.is_sure:
        supervisor.tell("unsure", what="triton")
    return hashlib.sha256((own + digest).encode()).hexdigest() if digest else own


@hook(Kind.GATE, _FILES, "FileCacheManager.__init__(self, key, override, dump) -> None")
def _check_place(call: Call, self: Any, override: bool, dump: bool) -> Any:
    result = call()
    if not (override or dump):
        caches.check_place("triton", os.path.dirname(self.cache_dir), _CACHE)
    return result


@hook(Kind.GATE, _FILES, "FileCacheManager.get_group(self, filename) -> dict | None")
def _look_up_kernel(call: Call, self: Any) -> Any:
    return supervisor.look_up(call, at=self.cache_dir)


@hook(Kind.GATE, _FILES, "FileCacheManager.get_file(self, filename) -> str | None")
def _look_up_file(call: Call, self: Any) -> Any:
    """A launcher, or an autotuner's timings. Outside the workspace it is a kernel's override."""
    is_cached = caches.in_workspace(self.cache_dir)
    return supervisor.look_up(call, at=self.cache_dir) if is_cached else call()


@hook(Kind.COMPILE, _COMPILER, "compile(src, target, options, _env_vars) -> CompiledKernel")
def _pipeline(call: Call) -> Any:
    """Only its first stage shows that a compile is real, but the event lasts to the end."""
    outer = _thread.pipeline
    try:
        with contextlib.ExitStack() as _thread.pipeline:
            return call()
    finally:
        _thread.pipeline = outer


@hook(Kind.COMPILE, _COMPILER, f"ASTSource.{_MAKE_IR}")
@hook(Kind.COMPILE, _COMPILER, f"IRSource.{_MAKE_IR}")
@hook(Kind.COMPILE, _GLUON, f"GluonASTSource.{_MAKE_IR}", since="3.4")
def _first_stage(call: Call, self: Any) -> Any:
    with contextlib.ExitStack() as alone:
        event = supervisor.compiling("triton", f"kernel {self.name} {str(self.hash())[:12]}")
        (_thread.pipeline or alone).enter_context(event)
        return call()


@hook(
    Kind.COMPILE,
    "triton.runtime.build",
    "_build(name, src, srcdir, library_dirs, include_dirs, libraries, ccflags, language) -> str",
)
def _build_launcher(call: Call, name: str) -> Any:
    with supervisor.compiling("triton", f"launcher {name}"):
        return call()


@hook(Kind.COMPILE, "triton.runtime.autotuner", "Autotuner._bench(self, config) -> list | tuple")
def _benchmark(call: Call, self: Any, config: Any) -> Any:
    """Triton caches no timings if any configuration has a `pre_hook`."""
    trial = None
    if any(each.pre_hook for each in self.configs):
        given = {**(self.nargs or {}), **call.more}
        trial = str(config), [v for n, v in given.items() if n in self.keys and is_a(v, int, str)]
    with supervisor.compiling("autotuning", f"trial {self.base_fn.__name__}", trial):
        return call()
