"""Keeps the program's own files out of vLLM's artifact.

It holds the whole file of each function that was traced, to check it by (vLLM 0.32 to 0.36). A
plugin's file may hold anything, so a hash stands in for it.
"""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import sys
from typing import Any

from ... import caches
from ...hooks import Call, Kind, hook
from .layers import is_library

_MARK = "# sha256 "


@hook(Kind.REPAIR, "torch._dynamo.package", "_get_module_content(module) -> str", since="2.10")
def _withhold(call: Call, module: Any) -> Any:
    content = call()
    return (
        _hashed(content) if caches.has_workspace() and not is_library(module.__name__) else content
    )


@hook(
    Kind.REPAIR,
    "vllm.compilation.decorators",
    "_verify_source_unchanged(source_info, vllm_config) -> None",
    since="0.15",
)
def _put_back(call: Call, source_info: Any) -> Any:
    def with_content(source: Any) -> Any:
        if not source.content.startswith(_MARK):
            return source
        content = inspect.getsource(sys.modules[source.module])
        is_same = _hashed(content) == source.content
        return dataclasses.replace(source, content=content) if is_same else source

    sources = {*map(with_content, source_info.inlined_sources)}
    return call(source_info=dataclasses.replace(source_info, inlined_sources=sources))


def _hashed(content: str) -> str:
    return _MARK + hashlib.sha256(content.encode(errors="surrogatepass")).hexdigest()
