"""Tells when a graph holds the program's own data, which Inductor would write into its cache."""

from __future__ import annotations

import os
import re
import sys
from linecache import getlines
from typing import Any

from ... import messages, supervisor

# Inductor writes up to this many elements into a kernel, as it does any number in the source.
_MOST_NUMBERS = 8
# Such as `gelu`, `bij,bjk->bik` or `model.layers.0.attn`.
_is_a_name = re.compile(r"[a-z_,> -]*(?:[.\d]+[a-z_]+)*[.\d]{0,4}").fullmatch
_has_a_message = re.compile("_assert|_check|print").search
_is_torchs = re.compile("Runtime assertion failed|assertion error").match
_words = re.compile(r"[^\W\d_]{2,}").findall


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


def check_messages(nodes: list[Any]) -> None:
    """Takes Dynamo's nodes. A message may have been put together from data, as by an f-string."""
    torch = sys.modules["torch"]
    for node in nodes:
        if node.op == "call_function" and _has_a_message(str(node.target)):
            texts = [each for each in (*node.args, *node.kwargs.values()) if type(each) is str]
            words = {word for text in texts if not _is_torchs(text) for word in _words(text)}
            source = "".join(line for file, _, _ in _frames(node) for line in getlines(file))
            if words - {*_words(source), *_words(" ".join(dir(torch)))}:
                _tell("a message that is not in its source", node)


def _is_data(graph: Any, name: str) -> bool:
    """A frozen parameter is left out of the cache by PyTorch itself."""
    value: Any = getattr(graph, name, None)
    is_tensor = isinstance(value, sys.modules["torch"].Tensor)
    return is_tensor and value.numel() > _MOST_NUMBERS and not name.startswith("_frozen_param")


def _is_of_an_engine(node: Any) -> bool:
    """Those pass the names of their layers."""
    return any(str(each).startswith(("vllm.", "sglang.")) for each in (node.target, *node.args[:1]))


def _frames(node: Any) -> list[tuple[str, str, str]]:
    traces = [each.meta.get("stack_trace") or "" for each in (node, *node.users)]
    return re.findall(r'File "(.+)", line (\d+), in (\S+)', "".join(traces))


def _tell(what: str, node: Any) -> None:
    frames = _frames(node)
    file, line, function = frames[-1] if frames else ("", "", "")
    where = f"`{function}` ({os.path.basename(file)}:{line})" if frames else "a compiled function"
    supervisor.tell(messages.DataInCode(f"{where} has {what} in its graph"))
