"""Tells when a graph holds the program's own data, which Inductor would write into its cache."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from ... import supervisor

# Inductor writes up to this many elements into a kernel, as it does any number in the source.
_MOST_NUMBERS = 8
# Such as `gelu`, `bij,bjk->bik` or `model.layers.0.attn`.
_is_a_name = re.compile(r"[a-z_,> -]*(?:[.\d]+[a-z_]+)*[.\d]{0,4}").fullmatch


def check(graphs: list[Any], custom_calls: list[Any]) -> None:
    """Takes traced graphs. Parameters and buffers are their inputs, and so are in no cache."""
    for graph in graphs:
        for node in graph.graph.nodes:
            if node.op == "get_attr" and _is_data(graph, node.target):
                _tell("a constant tensor", node)
    leaves = sys.modules["torch"].utils._pytree.tree_leaves
    for node in custom_calls:
        texts = [each for each in leaves([node.args, dict(node.kwargs)]) if type(each) is str]
        if not (all(map(_is_a_name, texts)) or _is_of_an_engine(node)):
            _tell("a string", node)


def _is_data(graph: Any, name: str) -> bool:
    """A frozen parameter is left out of the cache by PyTorch itself."""
    value: Any = getattr(graph, name, None)
    is_tensor = isinstance(value, sys.modules["torch"].Tensor)
    return is_tensor and value.numel() > _MOST_NUMBERS and not name.startswith("_frozen_param")


def _is_of_an_engine(node: Any) -> bool:
    """Those pass the names of their layers."""
    return any(str(each).startswith(("vllm.", "sglang.")) for each in (node.target, *node.args[:1]))


def _tell(what: str, node: Any) -> None:
    traces = [each.meta.get("stack_trace") or "" for each in (node, *node.users)]
    frames = re.findall(r'File "(.+)", line (\d+), in (\S+)', "".join(filter(None, traces)))
    file, line, function = frames[-1] if frames else ("", "", "")
    where = f"`{function}` ({os.path.basename(file)}:{line})" if frames else "a compiled function"
    supervisor.tell("data", what=f"{where} has {what} in its graph")
