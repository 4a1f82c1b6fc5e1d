"""The program's code that PyTorch runs as it traces or lowers an operator.

That is all that is registered for it, but for the kernels of real devices. Those are called by
name as the graph runs, so an edit to one takes effect with no compile.
"""

from __future__ import annotations

import functools
import importlib.machinery
import mmap
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ...hooks import Call, Kind, hook
from ...sources import Patches, Walk, is_a, is_framework, is_own, namespace
from ...sources.files import file_digest
from ...sources.objects import check_size
from ..triton import kernel_parts

_BUILT_IN = ("aten", "prim", "prims")
_is_device = re.compile(
    "(?:Sparse|SparseCsr|Quantized|Mkldnn|NestedTensor)?"
    "(?:CPU|CUDA|HIP|XPU|MPS|HPU|XLA|MTIA|IPU|PrivateUse1)"
).fullmatch
# It serves every device, and stands in for the fake kernel if there is none.
_EVERY_DEVICE = "CompositeExplicitAutograd"
_OF_A_CUSTOM_OP = ("_abstract_fn", "_setup_context_fn", "_backward_fn", "_vmap_fn")
_registered_at = re.compile(r"^(\w+)(?:\[alias\])?: [^\n]*?registered at (.+?):\d+", re.M).findall

# By operator, then by overload and dispatch key. The dispatcher cannot give them back.
_kernels: dict[str, dict[tuple[str, str], object]] = {}
_is_own = functools.cache(is_own)


@hook(
    Kind.KEY,
    "torch.library",
    "Library.impl(self, op_name, fn, dispatch_key, with_keyset, allow_override) -> None",
)
def _note_kernel(call: Call, self: Any, op_name: Any, fn: object, dispatch_key: str) -> Any:
    result = call()
    if not isinstance(op_name, str):
        op_name = f"{op_name._schema.name}.{op_name._schema.overload_name}"
    name, _, overload = op_name.rpartition("::")[2].partition(".")
    key = dispatch_key or self.dispatch_key or "CompositeImplicitAutograd"
    _kernels.setdefault(f"{self.ns}::{name}", {})[overload, key] = fn
    return result


def overloads(value: Any) -> list[Any]:
    """Of an operator, however it is named. Anything else has none."""
    kinds = sys.modules["torch._ops"]
    if is_a(value, kinds.OpOverloadPacket):
        return [getattr(value, name) for name in value.overloads()]
    return [value] if is_a(value, kinds.OpOverload) else []


def is_custom(op: Any) -> bool:
    return op.namespace not in _BUILT_IN


class LoweringWalk(Walk):
    """Follows what Inductor runs for the operators of a graph that is already traced."""

    def __init__(self) -> None:
        super().__init__(self._parts)

    def _parts(self, value: Any) -> object:
        torch = sys.modules["torch"]
        if is_a(value, torch._ops.OpOverloadPacket):
            return tuple(overloads(value))
        if is_a(value, torch._ops.OpOverload):
            return str(value._schema), tuple(map(str, value.tags)), self._code_of(value)
        if is_a(value, torch._library.custom_ops.CustomOpDef):
            return (value._opoverload,)
        if is_a(value, torch._library.utils.Kernel):  # without its file and its line
            return (value.func,)
        if is_a(value, torch.Tensor):
            return _tensor(value)
        if type(value).__name__ == "ProcessGroup":
            return value.rank(), value.size()
        if is_a(value, torch.Stream, torch.Event):
            return type(value)
        if is_a(value, torch.finfo, torch.iinfo):
            return repr(value)
        return kernel_parts(value)

    def _code_of(self, op: Any) -> object:
        lowerings = [table.get(op) for table in _lowerings()]
        # Inductor folds a pointwise operator of constants, by running it.
        is_folded = is_custom(op) and sys.modules["torch"].Tag.pointwise in op.tags
        real = [*_python_kernels(op).values(), getattr(_definition(op), "_init_fn", None)]
        return tuple(filter(is_own, lowerings + real * is_folded))


class TracingWalk(LoweringWalk):
    """Follows what AOTAutograd runs, and so whatever it may hand to Inductor."""

    def __init__(self, decompositions: Mapping[Any, object]) -> None:
        super().__init__()
        torch = sys.modules["torch"]
        self._tables = decompositions, torch._decomp.decomposition_table
        self.look_into(vars(torch.Tensor))
        # No graph shows which of PyTorch's own operators a trace will come to.
        for table in (*self._tables, *_lowerings()):
            for op, function in list(table.items()):
                if _is_own(function) and not any(map(is_custom, overloads(op))):
                    self.add((str(op), function))
        for name, kernels in list(_kernels.items()):
            if name.partition("::")[0] in _BUILT_IN:
                for (overload, key), function in kernels.items():
                    if not _is_device(key) and _is_own(function):
                        self.add((name, overload, key, function))
        # Code says `torch.ops.shop.triple`, or keeps `torch.ops.shop` under a name of its own.
        for name in sorted(torch._C._dispatch_get_all_op_names()):
            if name.partition("::")[0] not in _BUILT_IN:
                self.when(name.rpartition("::")[2].partition(".")[0], _Named(name))

    def _parts(self, value: Any) -> object:
        if is_a(value, _Named):
            library, _, name = value.partition(".")[0].partition("::")
            return (getattr(getattr(sys.modules["torch"].ops, library), name, None),)
        return super()._parts(value)

    def _code_of(self, op: Any) -> object:
        if not is_custom(op):
            return None
        torch = sys.modules["torch"]
        entry = torch._library.simple_registry.singleton.find(op.name())
        definition, kernels = _definition(op), _python_kernels(op)
        places = dict(_registered_at(torch._C._dispatch_dump(op.name())))
        traced = [key for key in places if _is_traced(key, places)]
        known = {*kernels, *["Meta"] * bool(entry.fake_impl.kernel)}
        if not definition and any(_is_program(places[key]) for key in {*traced} - known):
            self.doubt = f"a kernel of {op.name()} that was registered before `activate()`"
        return (
            super()._code_of(op),
            tuple(table.get(op) for table in self._tables),
            entry.fake_impl.kernel and entry.fake_impl.kernel.func,
            tuple(entry.torch_dispatch_rules._data.items()),
            tuple(filter(is_own, (*op.py_kernels.values(), *op.python_key_table.values()))),
            tuple(getattr(definition, name, None) for name in _OF_A_CUSTOM_OP),
            tuple((key, kernels.get(key) or _library(places[key])) for key in traced),
        )


PATCHES = Patches(
    LoweringWalk,
    *("torch._inductor.", "torch._functorch.", "torch._decomp.", "torch._refs.", "torch._prims"),
    *("torch.fx.", "torch.nn.functional."),
)


class _Named(str):
    """An operator that is looked up only if it is needed."""


def _is_traced(key: str, keys: Mapping[str, object]) -> bool:
    if key.startswith(_EVERY_DEVICE):
        return "Meta" not in keys
    return key != "debug" and not _is_device(key)


def _is_program(file: str) -> bool:
    """Whether a registration in that file is of the program's Python."""
    inside = os.path.dirname(sys.modules["torch"].__file__ or "") + os.sep
    is_python = file.endswith((".py", ">"))
    return is_python and (not file.startswith(inside) or file == f"{inside}library.py")


def _python_kernels(op: Any) -> dict[str, object]:
    kernels = _kernels.get(op._schema.name, {})
    return {key: fn for (name, key), fn in kernels.items() if name == op._schema.overload_name}


def _definition(op: Any) -> object:
    """What `torch.library.custom_op` made, if it made this operator."""
    return sys.modules["torch._library.custom_ops"].OPDEFS.get(op.name())


def _lowerings() -> list[Mapping[Any, object]]:
    module = sys.modules.get("torch._inductor.lowering")
    return [getattr(module, name, {}) for name in ("lowerings", "user_lowerings")]


def _tensor(tensor: Any) -> object:
    torch = sys.modules["torch"]
    is_real = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta
    if not is_real or tensor.layout != torch.strided:
        return type(tensor), str(tensor.dtype), str(tensor.shape)
    check_size(tensor.nbytes)
    flat = tensor.detach().cpu().clone(memory_format=torch.contiguous_format).reshape(-1)
    content = sys.modules["ctypes"].string_at(flat.data_ptr(), flat.nbytes)
    return str(tensor.dtype), str(tensor.shape), content


@functools.cache
def _library(source: str) -> tuple[str, ...]:
    """The digests of the extensions that name a C++ file, as one does that registers a kernel."""
    own = dict(_registered_at(sys.modules["torch"]._C._dispatch_dump("aten::relu")))["debug"]
    if source.endswith((".py", ">")) or source.startswith(own.partition("/build/")[0] + "/"):
        return ()
    return tuple(sorted(file_digest(each) for each in _extensions() if _holds(each, source)))


def _extensions() -> Iterator[str]:
    yield from sys.modules["torch"].ops.loaded_libraries
    for name, module in list(sys.modules.items()):
        file = namespace(module).get("__file__") or ""
        if file.endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES)) and not is_framework(name):
            yield file


def _holds(file: str, text: str) -> bool:
    if not os.path.isfile(file):
        return False
    with open(file, "rb") as f, mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content.find(os.fsencode(text)) >= 0
