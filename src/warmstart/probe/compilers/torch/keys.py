"""Adds to the keys of PyTorch's two graph caches what they leave out (torch 2.13, 2.14).

Both know a custom operator by its name alone. AOTAutograd's cache holds what came of tracing its
Python, so that key gains a source digest. Inductor's sees only the traced graph, and gains what it
takes from the operator: its schema, the shapes that it gives, and any lowering. So an edit that
leaves the traced graph as it was costs a trace, and no compile.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from ... import caches
from ...hooks import Call, Kind, hook
from ...sources import Walk, is_own
from . import operators

_PASSES = (
    *("pre_grad_custom_pass", "joint_custom_pre_pass", "joint_custom_post_pass"),
    *("post_grad_custom_pre_pass", "post_grad_custom_post_pass", "custom_partitioner_fn"),
)


class _Uncacheable:
    """A key is a pickle, and PyTorch passes by a cache for which it cannot make one."""

    def __reduce__(self) -> str:
        raise TypeError("an operator was registered before warmstart could see it")


@hook(
    Kind.KEY,
    "torch._inductor.codecache",
    "FxGraphHashDetails.__init__(self, gm, example_inputs, fx_kwargs, inputs_to_check) -> None",
)
def _add_sources(call: Call, self: Any, gm: Any, example_inputs: Any) -> Any:
    result = call()
    if gm is None or not caches.uses_digests():
        return result
    torch = sys.modules["torch"]
    graphs = [each for each in gm.modules() if isinstance(each, torch.fx.GraphModule)]
    nodes = [node for each in graphs for node in each.graph.nodes]
    used = [(node, op) for node in nodes for op in _operators(node)]
    custom = [(node, op) for node, op in used if operators.is_custom(op)]
    walk: Walk
    with torch.utils._python_dispatch._disable_current_modes():
        if config := getattr(self, "aot_config", None):  # this is AOTAutograd's subclass
            walk = operators.TracingWalk(config.decompositions or {})
            walk.add((*(op for _, op in custom), *_opaque(nodes), *_subclasses(example_inputs)))
        else:
            walk = operators.LoweringWalk()
            walk.add(tuple(dict.fromkeys(op for _, op in used)))
        for node, op in custom:
            walk.add((str(op), *_results(node)))
        _add_passes(walk)
        try:
            if digest := walk.digest(always=bool(custom)):
                self.warmstart_sources = digest
        except operators.Unseen:
            self.warmstart_sources = _Uncacheable()
    return result


def _operators(node: Any) -> Iterator[Any]:
    """A mutating operator is the first argument of `auto_functionalized`."""
    for each in (node.target, *node.args[:1]):
        yield from operators.overloads(each)


def _opaque(nodes: list[Any]) -> list[object]:
    """Functions that Dynamo did not look into, such as those of `allow_in_graph`."""
    return [each for node in nodes for each in (node.target, *node.args) if is_own(each)]


def _subclasses(tensors: Any) -> Iterator[type]:
    """AOTAutograd traces a tensor subclass's `__torch_dispatch__`."""
    for tensor in tensors:
        if hasattr(type(tensor), "__tensor_flatten__"):
            yield type(tensor)
            yield from _subclasses(getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])


def _results(node: Any) -> Iterator[str]:
    torch = sys.modules["torch"]
    value = node.meta.get("val", node.meta.get("example_value"))
    for each in torch.utils._pytree.tree_leaves(value):
        if isinstance(each, torch.Tensor):
            is_dense = each.layout == torch.strided
            yield f"{each.dtype} {each.device.type} {each.shape} {is_dense and each.stride()}"


def _add_passes(walk: Walk) -> None:
    """A pass's `uuid` answers for its state, but is often a constant that no one changes."""
    for name in _PASSES:
        value = getattr(sys.modules["torch._inductor.config"], name, None)
        for each in value if isinstance(value, (list, tuple)) else [value]:
            if is_own(each):
                walk.add(type(each))
