"""outlines' cache, and vLLM's cache of the grammars that it builds with outlines-core."""

from __future__ import annotations

import functools
import importlib
import re
import sys
from typing import Any

from .entries import SharedCache
from .patches import Original, wraps


@wraps("outlines.caching", "get_cache", optional=True)
def _outlines_cache(original: Original) -> Any:
    """Another version keeps its own database, which is in the workspace and so on this host."""
    version = _version("outlines")
    if not re.match(r"0\.0\.|1\.", version):
        return original()
    pickle = importlib.import_module("cloudpickle")
    name = f"outlines-{version}-{_version('outlines_core')}-{sys.implementation.cache_tag}"
    return SharedCache(name[:64], pickle.dumps, pickle.dumps, pickle.loads)


@wraps("vllm.v1.structured_output.utils", "get_outlines_cache", optional=True)
def _vllm_cache(original: Original) -> Any:
    """Only where the user has turned vLLM's disk cache on. As there, nothing is unpickled."""
    if not importlib.import_module("vllm.envs").VLLM_V1_USE_OUTLINES_CACHE:
        return original()
    index = importlib.import_module("outlines_core").Index
    name = f"vllm-grammars-{_version('outlines_core')}"
    return SharedCache(name[:64], _encode, _to_binary, index.from_binary)


@wraps("vllm.v1.structured_output.utils", "_reduced_vocabulary", optional=True)
def _in_order(original: Original, *args: Any, **kwargs: Any) -> dict[Any, list[int]]:
    """vLLM 0.32 keys a grammar by a hash of the vocabulary in the order that the tokenizer gives
    it, which is new in every process. So its disk cache would never hit after a restart.
    """
    return {token: sorted(ids) for token, ids in sorted(original(*args, **kwargs).items())}


def _encode(key: str) -> bytes:
    return key.encode("utf-8", "surrogatepass")  # a client chose it


def _to_binary(index: Any) -> bytes:
    return bytes(index.__reduce__()[1][0])


@functools.cache
def _version(distribution: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "none"
