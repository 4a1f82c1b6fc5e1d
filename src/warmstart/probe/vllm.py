"""vLLM: the gate, compile events, its cache directory and its own key."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from . import supervisor, vllm_misses
from .caches import in_workspace
from .patches import Original, wraps
from .settings import is_per_replica

_HUB_PATH = re.compile(r"/models--([^/]+)/snapshots/([0-9a-f]{40})/?$")


@wraps("vllm.compilation.decorators", "_try_load_aot_compiled_fn")
def _look_up_model(original: Original, model: Any, path: str, *args: Any, **kwargs: Any) -> Any:
    with vllm_misses.load_errors() as errors:
        found = supervisor.look_up(
            lambda: original(model, path, *args, **kwargs), lambda f: f is not None
        )
    if found is None and errors:
        supervisor.tell("explained", what=f"vLLM could not load its artifact: {errors[-1]}")
    elif found is None and (moved := vllm_misses.moved_inputs(path)):
        supervisor.tell("explained", what=f"vLLM's own key has changed: {moved}")
    return found


@wraps("vllm.compilation.backends", "VllmBackend.__call__")
def _gate_backend(original: Original, *args: Any, **kwargs: Any) -> Any:
    """Without ahead-of-time artifacts, this is where vLLM first reads its cache."""
    with supervisor.gate():
        return original(*args, **kwargs)


@wraps("vllm.compilation.wrapper", "TorchCompileWithNoGuardsWrapper.aot_compile")
def _compile_model(original: Original, model: Any, *args: Any, **kwargs: Any) -> Any:
    # The folder above the rank's is named by vLLM's own key.
    folder = getattr(model, "_aot_cache_dir", None) or ""
    key = os.path.basename(os.path.dirname(folder))
    with supervisor.compiling("vllm", f"model {type(model).__name__} {key[:12]}".strip()):
        if in_workspace(folder):
            vllm_misses.record(folder)
        return original(model, *args, **kwargs)


@wraps("torch._dynamo.aot_compile", "AOTCompiledFunction.save_compiled_function", optional=True)
def _save_model(original: Original, *args: Any, **kwargs: Any) -> Any:
    with supervisor.writing():
        return original(*args, **kwargs)


@wraps("torch.compiler", "load_compiled_function", optional=True)
def _load_on_cpu(original: Original, *args: Any, **kwargs: Any) -> Any:
    """`_try_load_aot_compiled_fn` (vLLM 0.32) calls `finalize_loading`, which only its GPU back
    end defines. On the CPU it would discard a good artifact and compile again.
    """
    loaded = original(*args, **kwargs)
    function = getattr(getattr(loaded, "_artifacts", None), "compiled_fn", None)
    if function is not None and not hasattr(function, "finalize_loading"):
        function.finalize_loading = lambda config: None
    return loaded


@wraps("vllm.model_executor.models.registry", "_LazyRegisteredModel.inspect_model_cls")
def _read_model_info(original: Original, *args: Any, **kwargs: Any) -> Any:
    supervisor.await_restore()
    return original(*args, **kwargs)


@wraps("vllm.config.compilation", "CompilationConfig.__post_init__")
def _confine_cache_dir(original: Original, config: Any, *args: Any, **kwargs: Any) -> Any:
    if config.cache_dir and not in_workspace(config.cache_dir):
        supervisor.tell("redirected", what=f"vLLM's cache_dir={config.cache_dir}")
        config.cache_dir = ""  # vLLM then names one under VLLM_CACHE_ROOT, by its key
    return original(config, *args, **kwargs)


@wraps("vllm.envs", "compile_factors", optional=True)
def _omit_addresses(original: Original) -> dict[str, object]:
    """vLLM 0.32 hashes ports such as VLLM_NIXL_SIDE_CHANNEL_PORT, so each replica would compile."""
    factors = {name: value for name, value in original().items() if not is_per_replica(name)}
    vllm_misses.note("", factors)
    return factors


@wraps("vllm.config.utils", "get_hash_factors", optional=True)
def _same_key_offline(original: Original, config: Any, *args: Any, **kwargs: Any) -> Any:
    """Offline, `EngineArgs` (vLLM 0.32) swaps the model's name for its path in the hub's cache,
    and so misses what it compiled online. Here both come to the model's name and its commit.
    """
    factors = original(config, *args, **kwargs)
    if isinstance(model := factors.get("model"), str) and (cached := _HUB_PATH.search(model)):
        factors["model"] = cached[1].replace("--", "/")
        if hasattr(sys.modules.get("vllm.config.model"), "resolve_revision"):
            factors["revision"] = cached[2]
    elif commit := getattr(factors.get("revision"), "resolved", None):
        factors["revision"] = commit
    vllm_misses.note(f"{type(config).__name__}.", factors)
    return factors


@wraps("vllm.model_executor.model_loader.weight_utils", "get_lock", optional=True)
def _lock_elsewhere(original: Original, model: Any, cache_dir: str | None = None) -> Any:
    """vLLM 0.32 makes a lock file in `--download-dir`, even offline and when that is read-only."""
    read_only = cache_dir and os.path.isdir(cache_dir) and not os.access(cache_dir, os.W_OK)
    return original(model, None if read_only else cache_dir)
