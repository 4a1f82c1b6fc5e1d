"""Adds to vLLM's keys what they leave out."""

from __future__ import annotations

import hashlib
import weakref
from typing import Any

from ... import caches
from ...hooks import Call, Kind, hook
from . import layers

FACTORS = "vllm.envs", "compile_factors() -> dict"

_models: list[weakref.ref[Any]] = []


@hook(
    Kind.KEY,
    "vllm.compilation.wrapper",
    "TorchCompileWithNoGuardsWrapper.__init__(self, compile_prefix, is_encoder) -> None",
    "TorchCompileWrapperWithCustomDispatcher.__init__(self, compiled_callable, compilation_level)",
)
def _note_model(call: Call, self: Any) -> Any:
    _models.append(weakref.ref(self))
    return call()


@hook(Kind.KEY, *FACTORS, since="0.12")
def _add_factors(call: Call) -> Any:
    return {**call(), **_left_out()}


@hook(Kind.KEY, "vllm.envs", "compute_hash() -> str", before="0.12", replaces=True)
def _add_to_hash(call: Call) -> Any:
    own, more = call(), _left_out()
    return hashlib.sha256(ascii([own, more]).encode()).hexdigest() if more else own


@hook(
    Kind.KEY,
    "vllm.v1.worker.startup_plan",
    "compute_plan_fingerprint(vllm_config, rank, world_size, pp_transport) -> str",
    since="0.26",
    replaces=True,
)
def _add_memory(call: Call, vllm_config: Any) -> Any:
    """A plan sizes the KV cache. Yet vLLM (0.26 to 0.36) would give it to a server that has another
    `--gpu-memory-utilization`, and those share a key here.
    """
    return f"{call()}-{vllm_config.cache_config.gpu_memory_utilization}"


def _left_out() -> dict[str, object]:
    models = [model for each in _models if hasattr(model := each(), "modules")]
    if not (models and caches.has_workspace()):
        return {}
    found = {"warmstart_sources": layers.digest(models), "warmstart_device": _device(models[-1])}
    return {name: value for name, value in found.items() if value}


def _device(model: Any) -> str:
    """Generated code names its device, but vLLM files it by rank. Where vLLM starts its own
    workers, the options decide the device. Ray or a launcher may give a rank any.
    """
    devices = [each.device for each in model.parameters() if each.device.index is not None]
    if not devices:
        return ""
    config = model.vllm_config.parallel_config
    is_own = config.distributed_executor_backend in ("mp", "uni")
    is_decided = is_own and config.data_parallel_backend != "ray"
    return "" if is_decided or devices[0].index == config.rank else str(devices[0])
