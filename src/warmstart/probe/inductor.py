"""Inductor, the compiler behind `torch.compile`: the gate, compiles, whole builds, autotuning."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import os
import re
import threading
from collections.abc import Callable
from typing import Any

from . import supervisor
from .imports import after_import
from .patches import Original, wraps
from .settings import may_be_secret

_HEURISTICS = "torch._inductor.runtime.triton_heuristics"


class _Thread(threading.local):
    missed_key = ""
    testing_compiler = False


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
def _test_compiler(original: Original, *args: Any, **kwargs: Any) -> Any:
    """It builds a fixed program to learn what the C++ compiler supports: no kernel, no event."""
    supervisor.await_restore()
    _thread.testing_compiler = True
    try:
        with supervisor.writing():
            return original(*args, **kwargs)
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
