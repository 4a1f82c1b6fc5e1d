"""Adds to Triton's key what it leaves out."""

from __future__ import annotations

import ast
import builtins
import hashlib
import sys
from typing import Any

from ... import caches
from ...hooks import Call, Kind, hook
from ...sources import Patches, Translated, Walk, Watch, is_a, is_framework
from ...sources.code import summarise
from ...sources.ownership import closure
from . import overrides

_PLAIN = (bool, int, float, str, type(None))
# Triton's key does not tell which module a name stands for, so only the usual ones are trusted.
_USUAL_MODULES = {"triton": "triton", "tl": "triton.language"}

# Triton's own key holds the content of its files. What launches a kernel changes no code.
_patches = Patches(
    lambda: Walk(kernel_parts),
    *("triton.compiler.", "triton.language.", "triton.backends.nvidia.compiler."),
    "triton.backends.amd.compiler.",
)


def kernel_parts(value: object) -> object:
    """What a compile reads of one of Triton's objects: see `Walk`."""
    jit = sys.modules.get("triton.runtime.jit")
    if jit and is_a(value, jit.KernelInterface, getattr(jit, "JITCallable", jit.JITFunction)):
        inner = value.fn  # type: ignore[attr-defined]
        is_kernel = is_a(value, jit.JITFunction)
        return Translated(inner) if is_kernel else inner, getattr(value, "configs", None)
    if type(value).__name__ == "constexpr" and is_framework(type(value).__module__):
        return (value.value,)  # type: ignore[attr-defined]
    return None


def source_digest(kernel: Any, *constants: object) -> str:
    """Triton's own key (3.8, 3.9) leaves out constants that are read from a module, as in
    `sizes.BLOCK`, those that are default arguments, and those that are no `tl.constexpr`.

    It is empty for a kernel that reads none, which can then be found in a cache that stock made.
    """
    walk = Walk(kernel_parts)
    _patches.add_to(walk)
    if not (all(map(_is_plain, constants)) and _reads_only_triton(kernel, set())):
        walk.add((kernel, *constants))
    digest = walk.digest()
    if watch := Watch.current():
        watch.cover(walk)
    return f"{digest} unsure" if walk.doubt else digest


@hook(Kind.KEY, "triton.compiler.compiler", "ASTSource.hash(self) -> str", replaces=True)
def _add_sources(call: Call, self: Any) -> Any:
    own = call()
    if not caches.has_workspace():
        return own
    digest = source_digest(self.fn, *self.constants.values()) + overrides.digest(own)
    if not digest:
        return own
    overrides.stock_hashes[ours := hashlib.sha256((own + digest).encode()).hexdigest()] = own
    return ours


def _is_plain(constant: object) -> bool:
    """Triton's key holds a constant as text, which tells all of these."""
    return type(constant) in (*_PLAIN, sys.modules["triton.language"].dtype)


def _reads_only_triton(kernel: Any, seen: set[int]) -> bool:
    """Whether it names nothing but `tl` and `triton`, unpatched, and kernels that do so too."""
    if type(kernel) is not sys.modules["triton.runtime.jit"].JITFunction:
        return False
    if id(kernel) in seen:
        return True
    seen.add(id(kernel))
    function, summary = kernel.fn, summarise(kernel.fn.__code__)
    if is_framework(function.__globals__.get("__name__")):
        return False  # the walk knows what counts of those
    if summary.imports or not _has_literal_defaults(kernel):
        return False
    patches = Walk(kernel_parts)
    patches.use(*summary.names)
    scope = function.__globals__
    named = [(name, scope[name]) for name in summary.globals if name in scope]
    for name, value in (*named, *closure(function)):
        # Triton's key skips the names of Python's builtins, and takes a global before a closure.
        if hasattr(builtins, name) or scope.get(name, value) is not value:
            return False
        if name in _USUAL_MODULES and value is sys.modules[_USUAL_MODULES[name]]:
            patches.add(value)
        elif not _reads_only_triton(value, seen):
            return False
    return not patches.digest()


def _has_literal_defaults(kernel: Any) -> bool:
    if not (kernel.fn.__defaults__ or kernel.fn.__kwdefaults__):
        return True
    arguments = kernel.parse().body[0].args
    defaults = filter(None, [*arguments.defaults, *arguments.kw_defaults])
    return all(isinstance(each, ast.Constant) for each in defaults)
