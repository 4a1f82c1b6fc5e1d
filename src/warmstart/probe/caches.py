"""Where each compiler's cache goes in a workspace, and keeping it there."""

from __future__ import annotations

import functools
import os
import site
import sys

from . import supervisor

WORKSPACE_VARIABLE = "WARMSTART_PROBE_WORKSPACE"
# The `sys.prefix` whose packages are in the key.
PREFIX_VARIABLE = "WARMSTART_PROBE_PREFIX"

# What is under `cache/` goes into snapshots. What is under `local/` stays on the host.
FOLDERS = {
    "VLLM_CACHE_ROOT": "cache/vllm",
    "TORCHINDUCTOR_CACHE_DIR": "cache/inductor",
    "TRITON_CACHE_DIR": "cache/triton",
    "TORCH_EXTENSIONS_DIR": "cache/extensions",
    "FLASHINFER_WORKSPACE_BASE": "cache/flashinfer",
    "FLASHINFER_CUBIN_DIR": "cache/flashinfer-cubins",
    "VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR": "cache/flashinfer-autotune",
    "JAX_COMPILATION_CACHE_DIR": "cache/jax",
    "DG_JIT_CACHE_DIR": "cache/deep-gemm",
    "CUDA_CACHE_PATH": "cache/cuda",
    "TILELANG_CACHE_DIR": "cache/tilelang",
    "CUTE_DSL_CACHE_DIR": "cache/cutedsl",
    "NUMBA_CACHE_DIR": "cache/numba",
    "SGLANG_CACHE_DIR": "cache/sglang",
    "OUTLINES_CACHE_DIR": "local/outlines",  # SQLite
}

# Caches with no hook in Python. The supervisor can only watch them gain files.
UNHOOKED = ("deep-gemm", "cuda", "sglang", "flashinfer-cubins")

# Without these a compiler leaves some of its work out of its cache. The user's own value wins.
CACHE_EVERYTHING = {
    "TRITON_CACHE_AUTOTUNING": "1",
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
}

_workspace = os.environ.get(WORKSPACE_VARIABLE, "")


def read_variables() -> None:
    global _workspace
    _workspace = os.environ.get(WORKSPACE_VARIABLE, "")
    _environment_suffix.cache_clear()


def in_workspace(path: str) -> bool:
    return bool(_workspace) and os.path.abspath(path).startswith(_workspace + os.sep)


def folder(variable: str) -> str:
    """Where a variable points, unless a framework has moved it."""
    return os.path.join(_workspace, FOLDERS[variable]) + _environment_suffix()


def confine() -> None:
    """Before a framework loads, undo what a wrapper script or the program did to the variables."""
    # Inductor's workers are told where to write by their parent, and must obey it.
    if not _workspace or "compile_worker" in sys.argv[0]:
        return
    for variable in FOLDERS:
        value, default = os.environ.get(variable), folder(variable)
        if value and not in_workspace(value):
            supervisor.tell("redirected", what=f"{variable}={value}")
        elif value and os.path.dirname(value) != os.path.dirname(default):
            continue  # a framework's own choice within the workspace
        os.environ[variable] = default


@functools.cache
def _environment_suffix() -> str:
    """A wrapper can start any interpreter. One that is not in the key gets caches of its own."""
    if sys.prefix == os.environ.get(PREFIX_VARIABLE):
        return ""
    import hashlib

    installed = [name for name, _ in distributions(site.getsitepackages())]
    return (
        "-" + hashlib.sha256(repr([sys.version, sys.prefix, installed]).encode()).hexdigest()[:12]
    )


def distributions(path: list[str]) -> list[tuple[str, str]]:
    """The name and the folder of each distribution's metadata, in the order that imports see."""
    return [
        (name, entry)
        for entry in path
        if os.path.isdir(entry) and os.access(entry, os.R_OK)
        for name in sorted(os.listdir(entry))
        if name.endswith((".dist-info", ".egg-info"))
    ]
