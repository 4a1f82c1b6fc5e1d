"""Inductor, the compiler behind `torch.compile`: the gate, compiles, whole builds, autotuning."""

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

from . import caches, supervisor
from .imports import after_import
from .patches import Original, wraps
from .settings import may_be_secret

_HEURISTICS = "torch._inductor.runtime.triton_heuristics"
# A compiler that lacks an instruction set, as opposed to one that was killed or had no room.
_is_rejection = re.compile(
    "unrecognized command.line option|was not declared|undeclared|does not name a type|unknown type"
).search


class _Thread(threading.local):
    missed_key = ""
    testing_compiler = False
    build_error = ""


_thread = _Thread()


@wraps("torch._inductor.compile_fx", "compile_fx")
def _gate(original: Original, *args: Any, **kwargs: Any) -> Any:
    """This early, so that a follower skips autograd's tracing as well as code generation."""
    with supervisor.gate():
        return original(*args, **kwargs)


@wraps("torch._inductor.codecache", "FxGraphCache._lookup_graph")
def _look_up_graph(original: Original, key: str, *args: Any, **kwargs: Any) -> Any:
    result = supervisor.look_up(lambda: original(key, *args, **kwargs), lambda r: r[0] is not None)
    _thread.missed_key = key if result[0] is None else ""
    return result


@wraps("torch._inductor.compile_fx", "fx_codegen_and_compile")
def _compile_graph(original: Original, gm: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    key, _thread.missed_key = _thread.missed_key, ""
    shapes = [str(list(tensor.shape)) for tensor in inputs if hasattr(tensor, "shape")]
    shown = ", ".join(shapes[:4] + ["..."] * (len(shapes) > 4))
    with supervisor.compiling("inductor", f"graph {key[:12] or 'uncached'} with inputs {shown}"):
        return original(gm, inputs, *args, **kwargs)


@wraps("torch._inductor.cpu_vec_isa", "VecISA.check_build")
def _test_compiler(original: Original, isa: Any, code: str) -> bool:
    """It builds a fixed program to learn what the C++ compiler supports: no kernel, no event.

    Every process (torch 2.13, 2.14) would load that in a subprocess, and build again one that
    failed. The compiler and the CPU are in the key, so here the verdict is kept.
    """
    supervisor.await_restore()
    compiler = sys.modules["torch._inductor.config"].cpp.cxx
    test = hashlib.sha256(repr([compiler, isa.build_arch_flags(), code]).encode()).hexdigest()
    verdict = Path(caches.folder("TORCHINDUCTOR_CACHE_DIR"), "isa", test[:32])
    for passed in (True, False):
        if verdict.with_suffix(f".{passed}").exists():
            return passed
    _thread.testing_compiler, _thread.build_error = True, ""
    try:
        with supervisor.writing():
            passed = bool(original(isa, code))
            if (passed or _is_rejection(_thread.build_error)) and caches.in_workspace(str(verdict)):
                with contextlib.suppress(OSError):
                    verdict.parent.mkdir(parents=True, exist_ok=True)
                    verdict.with_suffix(f".{passed}").touch()
            return passed
    finally:
        _thread.testing_compiler = False


@wraps("torch._inductor.cpp_builder", "CppBuilder.build")
def _build(original: Original, builder: Any) -> Any:
    if getattr(builder, "_preprocessing", False):
        return original(builder)
    if _thread.testing_compiler or getattr(builder, "_precompiling", False):
        return _build_atomically(original, builder)
    name = os.path.basename(builder.get_target_file_path())
    with supervisor.compiling("inductor-c++", f"kernel {name[:12]}"):
        return _build_atomically(original, builder)


def _build_atomically(original: Original, builder: Any) -> None:
    """`CppBuilder.build` (torch 2.13, 2.14) writes in place, and what exists counts as valid."""
    target = builder.get_target_file_path()
    if target not in getattr(builder, "_output", ""):
        supervisor.tell("unhooked", what="torch._inductor.cpp_builder.CppBuilder._output")
        original(builder)
        return
    draft = f"{target}.{os.urandom(4).hex()}.tmp"
    builder = copy.copy(builder)
    builder._output = builder._output.replace(target, draft)
    header = getattr(builder._build_option, "precompiled_header", None)
    if isinstance(header, _DeferredHeader):
        builder._include_dirs_args = builder._include_dirs_args.replace(header, header.build(), 1)
    try:
        original(builder)
        os.replace(draft, target)
    except Exception as error:
        _thread.build_error = str(error)
        raise
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


class _DeferredHeader(str):
    """The path of an empty header, which `_build_atomically` swaps for the precompiled one."""

    build: Callable[[], str]

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (os.devnull,)  # a build in another process does without


_header_lock = threading.Lock()


@wraps("torch._inductor.codecache", "_precompile_header", optional=True)
def _defer_header(original: Original, *args: Any, **kwargs: Any) -> str:
    """`CppCodeCache.load_async` (torch 2.13, 2.14) precompiles 147 MB of headers, outside its
    cache, before it sees that the kernel is already built. Put that off until a build needs it.
    """
    context = contextvars.copy_context()  # Inductor's configuration, for the building thread

    def build() -> str:
        with _header_lock:
            return str(context.run(original, *args, **kwargs))

    header = _DeferredHeader(os.devnull)
    header.build = build
    return header


@wraps("torch._dynamo.debug_utils", "generate_env_vars_string", optional=True)
def _omit_secrets(original: Original, *args: Any, **kwargs: Any) -> str:
    """Each cached graph (torch 2.13, 2.14) embeds a script that sets every TORCH variable."""
    setting = re.compile(r"^os\.environ\['([^']*)'\] = '([^']*)'\n", re.MULTILINE)
    return setting.sub(
        lambda m: "" if may_be_secret(m[1], m[2]) else m[0], original(*args, **kwargs)
    )


@wraps(_HEURISTICS, "CachingAutotuner.autotune_to_one_config")
@wraps(_HEURISTICS, "CachingAutotuner._coordinate_descent_tuning", optional=True)
def _tune_kernel(original: Original, tuner: Any, *args: Any, **kwargs: Any) -> Any:
    name = tuner.inductor_meta.get("kernel_name", "unnamed")
    with supervisor.compiling("autotuning", f"search {name}"):
        return original(tuner, *args, **kwargs)


@wraps("torch._inductor.select_algorithm", "AlgorithmSelectorCache.benchmark", optional=True)
def _choose_algorithm(original: Original, *args: Any, **kwargs: Any) -> Any:
    with supervisor.compiling("autotuning", "search max-autotune"):
        return original(*args, **kwargs)


def _hide_from_dynamo(rules: Any) -> None:
    """Hooks that see tensors run between compiled graphs, and must not be compiled themselves."""
    with contextlib.suppress(AttributeError):
        rules.SKIP_DIRS.append(os.path.dirname(__file__) + os.sep)
        rules._recompile_re()


after_import("torch._dynamo.trace_rules", _hide_from_dynamo)
