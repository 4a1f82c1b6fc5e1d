"""Spares an import the compiling of its dataclasses' methods, which have no bytecode on disk.

`dataclasses` (Python 3.9 to 3.13) writes them as text, for `exec`. vLLM's imports make 5,800 such
texts, always in the same order. So a memo holds a batch of them, and is named by its first.
"""

from __future__ import annotations

import builtins
import dataclasses
import marshal
from types import CodeType
from typing import Any

from . import memos

# Texts that take about 50 ms to compile. For a program with fewer, the store is never asked.
_WORTH_ASKING = 500
# One read then serves many. The last few of a process are never kept.
_BATCH = 64

_seen = 0
# Marshalled, so that no two classes share a code object: Dynamo keeps its cache on those.
_known: dict[str, bytes] = {}
_new: dict[str, bytes] = {}


def install() -> None:
    vars(dataclasses).setdefault("exec", _exec)


def _exec(text: Any, scope: Any = None, *more: Any, **named: Any) -> None:
    global _seen
    code = text
    if isinstance(text, str):
        if may_share := _is_installed_and_importing(scope):
            _seen += 1
        has_memos = may_share and _seen > _WORTH_ASKING and memos.are_kept()
        code = marshal.loads(_recalled(text)) if has_memos else _compile(text)
    builtins.exec(code, vars(dataclasses) if scope is None else scope, *more, **named)


def _compile(text: str) -> CodeType:
    """Not by `exec`, which would pass on this file's `__future__` and so spoil annotations."""
    return compile(text, "<string>", "exec", dont_inherit=True)


def _is_installed_and_importing(scope: Any) -> bool:
    """A program's own classes are not shared, nor those that it makes up as it runs."""
    spec = dict.get(scope, "__spec__") if isinstance(scope, dict) else None
    is_installed = "-packages/" in str(getattr(spec, "origin", ""))
    return is_installed and bool(getattr(spec, "_initializing", False))


def _recalled(text: str) -> bytes:
    global _new
    if text not in _known:
        _known.update(memos.recall(text.encode()) or {})
    if text not in _known:
        _known[text] = _new[text] = marshal.dumps(_compile(text))
        if len(_new) >= _BATCH:
            batch, _new = _new.copy(), {}
            memos.keep(next(iter(batch), "").encode(), batch)
    return _known[text]
