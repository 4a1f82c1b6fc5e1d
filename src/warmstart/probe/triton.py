"""Triton: kernels, the C launchers beside them, and autotuning."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

from . import supervisor
from .patches import Original, wraps


class _Thread(threading.local):
    pipeline: contextlib.ExitStack | None = None


_thread = _Thread()


@wraps("triton.runtime.cache", "FileCacheManager.get_group")
def _look_up_kernel(original: Original, *args: Any, **kwargs: Any) -> Any:
    return supervisor.look_up(lambda: original(*args, **kwargs))


@wraps("triton.runtime.cache", "FileCacheManager.get_file")
def _gate_file(original: Original, *args: Any, **kwargs: Any) -> Any:
    with supervisor.gate():
        return original(*args, **kwargs)


@wraps("triton.compiler.compiler", "compile")
def _pipeline(original: Original, *args: Any, **kwargs: Any) -> Any:
    """Only its first stage shows that a compile is real, but the event lasts to the end."""
    outer = _thread.pipeline
    try:
        with contextlib.ExitStack() as _thread.pipeline:
            return original(*args, **kwargs)
    finally:
        _thread.pipeline = outer


@wraps("triton.compiler.compiler", "ASTSource.make_ir")
@wraps("triton.compiler.compiler", "IRSource.make_ir")
@wraps("triton.experimental.gluon._runtime", "GluonASTSource.make_ir", optional=True)
def _first_stage(original: Original, source: Any, *args: Any, **kwargs: Any) -> Any:
    with contextlib.ExitStack() as alone:
        event = supervisor.compiling("triton", f"kernel {source.name} {source.hash()[:12]}")
        (_thread.pipeline or alone).enter_context(event)
        return original(source, *args, **kwargs)


@wraps("triton.runtime.build", "_build")
def _build_launcher(original: Original, name: str, *args: Any, **kwargs: Any) -> Any:
    with supervisor.compiling("triton", f"launcher {name}"):
        return original(name, *args, **kwargs)


@wraps("triton.runtime.autotuner", "Autotuner._bench")
def _benchmark(original: Original, tuner: Any, *args: Any, **kwargs: Any) -> Any:
    with supervisor.compiling("autotuning", f"trial {tuner.base_fn.__name__}"):
        return original(tuner, *args, **kwargs)
