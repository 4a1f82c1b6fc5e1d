"""vLLM's lookups and compiles, and what its key leaves out."""

from __future__ import annotations

import importlib
import os
import sys
import weakref
from typing import Any

from ... import caches, supervisor
from ...hooks import Call, Kind, hook
from ...records import COMMAND, Cache, Compiler
from ...sources import is_framework
from ..torch import operators
from . import misses

ROOT = Cache("VLLM_CACHE_ROOT", "cache/vllm", is_mixed=True)
FACTORS = "vllm.envs", "compile_factors() -> dict"
_WRAPPER = "vllm.compilation.wrapper"


def _trial() -> None:
    """A compile needs a model. These are the hooked functions that promise no type of result."""
    importlib.import_module("vllm.v1.structured_output.utils").get_outlines_cache()
    importlib.import_module("vllm.model_executor.model_loader.weight_utils").get_lock("trial")
    (process := importlib.import_module("multiprocessing").get_context("spawn").Process()).start()
    process.join()


COMPILER = Compiler(
    caches=(ROOT, Cache("VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR", "cache/flashinfer-autotune")),
    factors=("VLLM_.*",),
    # Its key has had holes. And it picks its kernels by the libraries that it finds installed.
    needs=(
        *COMMAND,
        "package:(?:.*vllm.*|transformers|compressed-tensors|torchao|bitsandbytes|xformers)",
        "package:(?:flash.*|deep-(?:gemm|ep)|.*kernels?|.*aiter|.*cutlass.*|tilelang|intel-ext.*)",
    ),
    uses=("torch",),
    excluded=("gpu_p2p_access_cache_*", "startup_plan"),  # one host's GPU links and free memory
    incidental=("vllm*/modelinfos/*", "vllm*/standby/*"),
    trial=_trial,
)

_models: list[weakref.ref[Any]] = []


@hook(
    Kind.GATE,
    "vllm.compilation.decorators",
    "_try_load_aot_compiled_fn(model, aot_compilation_path) -> AOTCompiledFunction | None",
)
def _look_up_model(call: Call, aot_compilation_path: str) -> Any:
    caches.check_place("vllm", aot_compilation_path, ROOT)
    with misses.load_errors() as errors:
        found = supervisor.look_up(call, lambda loaded: loaded is not None, aot_compilation_path)
    if found is None and errors:
        supervisor.tell("explained", what=f"vLLM could not load its artifact: {errors[-1]}")
    elif found is None and (moved := misses.moved_inputs(aot_compilation_path)):
        supervisor.tell("explained", what=f"vLLM's own key has changed: {moved}")
    return found


@hook(Kind.GATE, "vllm.compilation.backends", "VllmBackend.__call__(self, graph, example_inputs)")
def _gate_backend(call: Call) -> Any:
    """Without ahead-of-time artifacts, this is where vLLM first reads its cache."""
    caches.check_place("vllm", os.environ.get(ROOT.variable, "its default"), ROOT)
    with supervisor.gate():
        return call()


@hook(
    Kind.GATE,
    "vllm.model_executor.models.registry",
    "_LazyRegisteredModel.inspect_model_cls(self) -> _ModelInfo",
)
def _read_model_info(call: Call) -> Any:
    supervisor.await_restore()
    return call()


@hook(
    Kind.COMPILE,
    _WRAPPER,
    "TorchCompileWithNoGuardsWrapper.aot_compile(self) -> AOTCompiledFunction",
)
def _compile_model(call: Call, self: Any) -> Any:
    # The folder above the rank's is named by vLLM's own key.
    folder = getattr(self, "_aot_cache_dir", None) or ""
    key = os.path.basename(os.path.dirname(folder))
    with supervisor.compiling("vllm", f"model {type(self).__name__} {key[:12]}".strip()):
        if caches.in_workspace(folder):
            misses.record(folder)
        return call()


@hook(Kind.GATE, "vllm.config.compilation", "CompilationConfig.__post_init__(self) -> None")
def _confine_cache_dir(call: Call, self: Any) -> Any:
    if self.cache_dir and not caches.in_workspace(self.cache_dir):
        supervisor.tell("redirected", what=f"vLLM's cache_dir={self.cache_dir}")
        self.cache_dir = ""  # vLLM then names one under VLLM_CACHE_ROOT, by its key
    return call()


@hook(
    Kind.KEY,
    _WRAPPER,
    "TorchCompileWithNoGuardsWrapper.__init__(self, compile_prefix, is_encoder) -> None",
)
def _note_model(call: Call, self: Any) -> Any:
    _models.append(weakref.ref(self))
    return call()


@hook(Kind.KEY, *FACTORS)
def _add_sources(call: Call) -> Any:
    """vLLM (0.32) checks the files of the functions that Dynamo traced. It does not check a
    constant from another file, or a custom operator. Its own layers count by its version.
    """
    factors = call()
    models = [model for each in _models if hasattr(model := each(), "modules")]
    if not (models and caches.uses_digests()):
        return factors
    inductor = sys.modules.get("torch._inductor.decomposition")
    layers = [layer for model in models for layer in model.modules()]  # type: ignore[union-attr]
    parts = [part for layer in layers for part in (layer, getattr(layer, "quant_method", None))]
    walk = operators.TracingWalk(getattr(inductor, "decompositions", {}))
    for cls in dict.fromkeys(base for part in parts for base in type(part).__mro__):
        if not (is_framework(cls.__module__) or cls.__module__.startswith("transformers.")):
            walk.add(tuple(v for n, v in vars(cls).items() if n.startswith(("forward", "apply"))))
    return {**factors, "warmstart_sources": digest} if (digest := walk.digest()) else factors
