"""Repairs of vLLM: what keeps it from finding or loading its own artifacts and grammars."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any

from .. import caches, supervisor, variables
from ..compilers.vllm import ROOT, misses
from ..compilers.vllm.keys import FACTORS
from ..hooks import Call, Kind, hook
from ..replicas import is_per_replica
from .entries import SharedCache, check_replaced, version_of

_HUB_PATH = re.compile(r"/models--([^/]+)/snapshots/([0-9a-f]{40})/?$")
_PIECEWISE = 3  # `CompilationMode.VLLM_COMPILE`
_ENGINE_TIMEOUT = "VLLM_ENGINE_READY_TIMEOUT_S"
_LONGEST_EXTENSION = 86_400.0  # seconds, so that the sum fits ZeroMQ's milliseconds
_GRAMMARS = "vllm.v1.structured_output.utils"


@hook(
    Kind.REPAIR,
    "torch._dynamo.aot_compile",
    "AOTCompiledFunction.save_compiled_function(self, path, external_data)"
    " -> AOTCompileSaveResult | None",
    since="2.10",
)
def _save_model(call: Call) -> Any:
    """So that no one seals half of it."""
    with supervisor.writing():
        return call()


@hook(
    Kind.REPAIR,
    "torch.compiler",
    "load_compiled_function(file, f_globals, external_data) -> Callable",
    since="2.10",
)
def _load_on_cpu(call: Call) -> Any:
    """`_try_load_aot_compiled_fn` (vLLM 0.32) calls `finalize_loading`, which only its GPU back
    end defines. On the CPU it would discard a good artifact and compile again.
    """
    loaded = call()
    function = getattr(getattr(loaded, "_artifacts", None), "compiled_fn", None)
    if function is not None and not hasattr(function, "finalize_loading"):
        function.finalize_loading = lambda config: None
    return loaded


@hook(
    Kind.REPAIR,
    "vllm.compilation.wrapper",
    "TorchCompileWithNoGuardsWrapper.aot_compile(self)",
    since="0.15",
    before="0.18",
)
def _save_on_cpu(call: Call, self: Any) -> Any:
    """These leave it to their GPU back end to save the artifact, so on the CPU no one does."""
    compiled = call()
    is_own_backend = self.vllm_config.compilation_config.mode == _PIECEWISE
    if hasattr(self, "save_aot_compiled_function") and not is_own_backend:
        self.aot_compiled_fn = compiled
        self.save_aot_compiled_function()
    return compiled


@hook(Kind.REPAIR, *FACTORS, since="0.12")
def _omit_addresses(call: Call) -> dict[str, object]:
    """vLLM 0.32 hashes ports such as VLLM_NIXL_SIDE_CHANNEL_PORT, so each replica would compile.

    Up to 0.28 it also hashes VLLM_API_KEY, and writes it into its cache.
    """
    factors = {name: value for name, value in call().items() if not is_per_replica(name)}
    factors |= {name: None for name in factors if name.endswith("_API_KEY")}
    misses.note("", factors)
    return factors


@hook(
    Kind.REPAIR,
    "vllm.config.utils",
    "get_hash_factors(config, ignored_factors) -> dict",
    "get_compile_factors(config, ignored_factors) -> dict | CompileFactors",
    since="0.12",
)
def _same_key_offline(call: Call, config: Any) -> Any:
    """Offline, `EngineArgs` (vLLM 0.32) swaps the model's name for its path in the hub's cache,
    and so misses what it compiled online. Here both come to the model's name and its commit.
    """
    factors = call()
    if isinstance(model := factors.get("model"), str) and (cached := _HUB_PATH.search(model)):
        factors["model"] = cached[1].replace("--", "/")
        if hasattr(sys.modules.get("vllm.config.model"), "resolve_revision"):
            factors["revision"] = cached[2]
    elif commit := getattr(factors.get("revision"), "resolved", None):
        factors["revision"] = commit
    misses.note(f"{type(config).__name__}.", factors)
    return factors


@hook(Kind.REPAIR, "vllm.utils.flashinfer", "has_nvidia_artifactory() -> bool", replaces=True)
def _same_kernels_offline(call: Call) -> Any:
    """Unless FlashInfer's cubins are installed, vLLM (0.11 to 0.36) picks its attention kernels by
    whether a download site answers. A proof keeps the answer that it was built with.
    """
    is_declared = os.environ.get("VLLM_HAS_FLASHINFER_CUBIN", "0") not in ("", "0")
    if is_declared or importlib.util.find_spec("flashinfer_cubin") or not caches.has_workspace():
        return call()
    record, is_bound = Path(caches.folder(ROOT), "artifactory"), supervisor.must_see_all()
    if is_bound:
        supervisor.await_restore()
        for answer in (True, False):
            if record.with_suffix(f".{answer}").exists():
                return answer
    answer = not os.environ.get("FLASHINFER_NO_DOWNLOAD") and call()
    if is_bound:
        record.parent.mkdir(parents=True, exist_ok=True)
        record.with_suffix(f".{answer}").touch()
        if answer:
            advice = "an offline server has only those of the warm-up, so install flashinfer-cubin"
            supervisor.explain(f"vLLM downloads kernels as it needs them; {advice}")
    return answer


@hook(
    Kind.REPAIR,
    "vllm.model_executor.model_loader.weight_utils",
    "get_lock(model_name_or_path, cache_dir) -> BaseFileLock",
)
def _lock_elsewhere(call: Call, cache_dir: str | None) -> Any:
    """vLLM 0.32 makes a lock file in `--download-dir`, even offline and when that is read-only."""
    read_only = cache_dir and os.path.isdir(cache_dir) and not os.access(cache_dir, os.W_OK)
    return call(cache_dir=None) if read_only else call()


@hook(
    Kind.REPAIR,
    _GRAMMARS,
    "get_outlines_cache() -> Cache | OutlinesDiskCache | LRUCache",
    replaces=True,
)
def _share_grammars(call: Call) -> Any:
    """Only where the user has turned vLLM's disk cache on. As there, nothing is unpickled."""
    if not importlib.import_module("vllm.envs").VLLM_V1_USE_OUTLINES_CACHE:
        return call()
    check_replaced(call)
    index = importlib.import_module("outlines_core").Index
    name = f"vllm-grammars-{version_of('outlines_core')}"
    return SharedCache(name[:64], _encode, _to_binary, index.from_binary)


@hook(Kind.REPAIR, _GRAMMARS, "_reduced_vocabulary(tokenizer, eos_token_id) -> dict")
def _in_order(call: Call) -> dict[Any, list[int]]:
    """vLLM 0.32 keys a grammar by a hash of the vocabulary in the order that the tokenizer gives
    it, which is new in every process. So its disk cache would never hit after a restart.
    """
    return {token: sorted(ids) for token, ids in sorted(call().items())}


def _allow_for_waiting() -> None:
    """With several API servers, as under data parallelism, each gives the engines 600 s to start
    (`MPClient.__init__`). An engine that waits for another run's compile must not use those up.
    """
    if wait := min(float(os.environ.get(variables.WAIT, 0)), _LONGEST_EXTENSION):
        # The user's own value is kept, or each process would add to its parent's.
        own = os.environ.get(_ENGINE_TIMEOUT, "600")
        own = os.environ.setdefault(variables.REPLACED + _ENGINE_TIMEOUT, own)
        if own.isdecimal():
            os.environ[_ENGINE_TIMEOUT] = str(int(own) + int(wait))


_allow_for_waiting()


def _encode(key: str) -> bytes:
    return key.encode("utf-8", "surrogatepass")  # a client chose it


def _to_binary(index: Any) -> bytes:
    return bytes(index.__reduce__()[1][0])
