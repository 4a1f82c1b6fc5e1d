"""Notices each framework as the command imports it, and patches its modules as they load.

Every Python process pays for this file, so it imports nothing that start-up has not loaded.
"""

from __future__ import annotations

import os
import sys

from . import bytecode, garbage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# A framework's package, and the files here that patch it.
FRAMEWORKS = {
    "torch": ("inductor", "artifacts", "extensions"),
    "torch._dynamo": (),  # reads Inductor's cache variable, which may be set after `import torch`
    "vllm": ("vllm", "outlines", "standby"),
    "triton": ("triton",),
    "jax": ("jax",),
    "numba": ("numba",),
    "flashinfer": ("flashinfer",),
    "cutlass": ("cutedsl",),
    "tilelang": ("tilelang",),
    "huggingface_hub": ("hub",),
    "deep_gemm": (),
    "sglang": (),
    "outlines": ("outlines",),
}

# These read where their caches are as they are imported. The others look each time.
_SETTLED_AT_IMPORT = ("jax", "numba", "flashinfer", "cutlass", "tilelang", "outlines")
# Their modules take seconds to import.
_HEAVY = ("torch", "vllm", "jax")

# Set when the run must know that the probe has loaded: "error" if no compile may ever go ahead.
STRICT_VARIABLE = "WARMSTART_PROBE_STRICT"

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


def watch() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    bytecode.read_variables()
    if STRICT_VARIABLE in os.environ:
        from . import supervisor

        supervisor.tell("loaded")


def attach() -> list[str]:
    """For a process whose variables have changed as it ran. Returns what that is too late for."""
    from . import caches, patches, supervisor

    supervisor.read_variables()
    caches.read_variables()
    watch()
    imported = [name for name in FRAMEWORKS if name in sys.modules]
    for name in imported:
        if spec := sys.modules[name].__spec__:
            patches.load(FRAMEWORKS[name], spec)
    late = [name for name in imported if name in _SETTLED_AT_IMPORT]
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return late + ["what torch has compiled"] * any(counters.get("inductor", {}).values())


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        _waiting.setdefault(name, []).append(action)


def awaited() -> list[str]:
    """The modules that have patches, and have not been imported yet."""
    return list(_waiting)


class _Finder:
    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_heavy = name.partition(".")[0] in _HEAVY and not garbage.is_paused()
        if not (name in FRAMEWORKS or name in _waiting or is_heavy) or name in self._finding:
            return None
        self._finding.add(name)  # other finders delegate in the same way, and so back to this one
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._finding.discard(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs, and leaves no trace on it."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        name = self._spec.name
        self._spec.loader = module.__loader__ = self._loader
        if name in FRAMEWORKS:
            from . import caches, patches, supervisor

            if name in _HEAVY:
                supervisor.tell("import")  # on a busy host it may give way to a builder
            caches.confine()
            patches.load(FRAMEWORKS[name], self._spec)
        with garbage.Pause():
            self._loader.exec_module(module)
        for action in _waiting.pop(name, ()):
            action(module)
