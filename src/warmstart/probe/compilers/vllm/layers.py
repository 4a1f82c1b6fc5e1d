"""The source digest of a model that vLLM compiles.

vLLM (0.32 to 0.36) checks only the files of the functions that Dynamo traced, and drops Dynamo's
guards. So it misses the code that built the model, a constant from another file, a custom operator
and any patch.
"""

from __future__ import annotations

import contextlib
import enum
import os
import sys
import weakref
from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

from ... import supervisor
from ...sources import (
    Patches,
    Translated,
    edits_to,
    is_a,
    is_framework,
    is_own,
    late_variables,
    namespace,
)
from ..torch import operators

# A larger number is an address, which differs at each start.
_LARGEST_NUMBER = 1 << 40
# What every `nn.Module` has: its tensors are the graph's inputs, and its layers have their turn.
_PARTS = "_parameters", "_buffers", "_modules"
_HASHERS = {"torch._inductor.codecache": "torch_key", "triton.runtime.cache": "triton_key"}

# As each was before its first compile. vLLM then notes on the model how it came by its code.
_digests: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
has_doubted = False


class _ModelWalk(operators.TracingWalk):
    def __init__(self) -> None:
        inductor = sys.modules.get("torch._inductor.decomposition")
        super().__init__(getattr(inductor, "decompositions", {}))

    def _parts(self, value: Any) -> object:
        torch, kind = sys.modules["torch"], type(value)
        if is_a(value, torch.Tensor):
            return str(value.dtype), str(value.shape)
        # Each layer has its turn, and vLLM's own key has its configuration and the model's.
        is_config = kind.__name__.endswith("Config") and is_library(kind.__module__)
        if is_config or is_a(value, torch.nn.Module):
            return kind.__qualname__
        if is_a(value, type, FunctionType) and str(value.__module__).startswith("transformers."):
            return value.__module__, value.__qualname__
        return super()._parts(value)


_patches = Patches(
    _ModelWalk,
    *("vllm.", "torch.nn."),
    # These serve requests and run the model. They are never traced.
    besides=("vllm.entrypoints.", "vllm.v1."),
)


def digest(models: list[Any]) -> str:
    for model in models:
        if model not in _digests:
            _digests[model] = _digest_of(model)
    return " ".join(sorted({_digests[model] for model in models}))


def read_ahead() -> None:
    """For a standby, as it waits. Inductor and Triton hash their own files once in a process."""
    for module, name in _HASHERS.items():
        with contextlib.suppress(KeyError, AttributeError):
            getattr(sys.modules[module], name)()
    for package in ("vllm", "transformers", "torch"):
        edits_to(package)
    _patches.read_ahead()
    operators.PATCHES.read_ahead()


def stop_caching(doubt: str) -> None:
    """vLLM's switch also decides the default way to compile, which must not change halfway."""
    global has_doubted
    has_doubted = True
    for name in ("VLLM_USE_AOT_COMPILE", "VLLM_USE_MEGA_AOT_ARTIFACT"):
        os.environ.setdefault(name, str(int(getattr(sys.modules["vllm.envs"], name, False))))
    supervisor.explain(f"vLLM's model is not cached, since it reads {doubt}")
    os.environ["VLLM_DISABLE_COMPILE_CACHE"] = "1"


def _digest_of(model: Any) -> str:
    walk = _ModelWalk()
    layers = [*model.modules()]
    parts = [part for layer in layers for part in (layer, getattr(layer, "quant_method", None))]
    classes = [*dict.fromkeys(base for part in parts for base in type(part).__mro__)]
    walk.require(ascii([_settings(namespace(part)) for part in parts]))
    for module in dict.fromkeys(cls.__module__ for cls in classes):
        constants = {n: v for n, v in namespace(sys.modules.get(module)).items() if n.isupper()}
        walk.require(ascii(_settings(constants)))
    for cls in classes:
        for name, value in () if is_library(cls.__module__) else vars(cls).items():
            if name.startswith(("forward", "apply")):
                walk.add(Translated(value))
            elif not name.startswith("__"):
                walk.when(name, (name, Translated(value)))
    for index, part in enumerate(parts):
        for name, value in _own_members(part):
            walk.when(name, (index, name, value))
        walk.add(tuple(_replacements(part)))
    _patches.add_to(walk, "vllm", "transformers")
    operators.PATCHES.add_to(walk, "torch")
    if variables := late_variables.current():
        walk.require(variables)
    found = walk.digest()
    if walk.doubt:
        stop_caching(walk.doubt)
    return found


def _settings(members: Mapping[str, Any]) -> list[tuple[str, object]]:
    """The numbers, switches and choices among them."""

    def is_setting(value: Any) -> bool:
        if type(value) in (tuple, list):
            return all(map(is_setting, value))
        if type(value) is int:
            return abs(value) < _LARGEST_NUMBER
        is_choice = is_a(value, enum.Enum, sys.modules["torch"].dtype)
        return is_choice or type(value) in (bool, float) or (type(value) is str and value.isalpha())

    return [(name, value) for name, value in members.items() if is_setting(value)]


def _own_members(part: Any) -> Iterator[tuple[str, object]]:
    if not is_library(type(part).__module__):
        yield from (each for each in namespace(part).items() if each[0] not in _PARTS)


def _replacements(part: Any) -> Iterator[object]:
    """The program's hooks on a layer, and the methods that it has replaced on that one alone."""
    state = namespace(part)
    hooks = [
        *state.get("_forward_pre_hooks", {}).values(),
        *state.get("_forward_hooks", {}).values(),
    ]
    replaced = [value for name, value in state.items() if hasattr(type(part), name)]
    yield from filter(is_own, [*hooks, *replaced])


def is_library(module: str) -> bool:
    """These count by their versions, and by any edits to their files."""
    return is_framework(module) or module.startswith("transformers.")
