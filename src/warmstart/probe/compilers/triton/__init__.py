"""Triton: kernels, the C launchers beside them, and autotuning."""

from __future__ import annotations

import importlib
import tempfile
from types import SimpleNamespace

from ...records import Compiler
from . import autotuning, kernels
from .keys import kernel_parts

__all__ = ["COMPILER", "autotuning", "kernel_parts"]


def _nothing(out):  # type: ignore[no-untyped-def]  # Triton would read an annotation as a type
    pass


def _trial() -> None:
    """For an H100, which Triton can compile for without one."""
    triton = importlib.import_module("triton")
    gluon = importlib.import_module(kernels.GLUON)
    target = importlib.import_module("triton.backends.compiler").GPUTarget("cuda", 90, 32)
    kernel = triton.jit(_nothing)
    built = triton.compile(triton.compiler.ASTSource(kernel, {"out": "*fp32"}), target)
    with tempfile.NamedTemporaryFile("w", suffix=".ttir") as file:
        print(built.asm["ttir"], file=file, flush=True)
        triton.compile(file.name, target)
    triton.compile(gluon.GluonASTSource(gluon.jit(_nothing), {"out": "*fp16"}), target)
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: target))
    tuner = triton.autotune([triton.Config({})], [], do_bench=lambda *_, **__: [0.0])(kernel)
    tuner.nargs = {}
    tuner.check_disk_cache((), tuner.configs, lambda: tuner._bench(config=tuner.configs[0]))


COMPILER = Compiler(
    caches=(kernels.CACHE,),
    factors=("(?:TRITON|LLVM|MLIR)_.*", "DISABLE_(?:LLVM|PTXAS)_OPT"),
    needs=("package:(?:pytorch-)?triton(?:-rocm|-xpu|-cpu)?",),
    uses=("cuda",),
    excluded=("tmp.pid_*",),
    libraries=("/libtriton.",),
    trial=_trial,
)
