"""What a piece of Python does and refers to, without its comments, docstrings or line numbers."""

from __future__ import annotations

import dis
import functools
import hashlib
from types import CodeType
from typing import Any, NamedTuple

_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_OF_A_CLOSURE = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_STEPS_IN = ("LOAD_ATTR", "LOAD_METHOD")
_ATTRIBUTES = (*_STEPS_IN, "LOAD_SUPER_ATTR", "IMPORT_FROM")
_CHANGING = {
    *("append", "appendleft", "extend", "insert", "add", "update", "setdefault", "put", "next"),
    *("remove", "discard", "pop", "popleft", "clear"),
}


class Import(NamedTuple):
    name: str  # with the dots of a relative import
    members: tuple[str, ...]


class Summary(NamedTuple):
    """It takes in the functions, classes and comprehensions that are nested in the code."""

    digest: str
    globals: list[str]
    names: list[str]  # attributes, and strings, which may name one
    imports: list[Import]
    assigned: list[str]  # variables of its closure
    paths: list[list[str]]  # each use of a global or of the closure, such as `np`, `linalg`, `norm`
    parts: list[CodeType]


@functools.cache
def summarise(code: CodeType) -> Summary:
    found = Summary("", [], [], [], [], [], [code])
    steps: list[Any] = []
    path: list[str] = []
    for step in dis.get_instructions(code):
        if step.opname in (*_GLOBALS, *_OF_A_CLOSURE):
            found.paths.append(path := [step.argval])
        elif step.opname in _STEPS_IN:
            path.append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            path = []
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if isinstance(value, CodeType):
            inner = summarise(value)
            value = inner.digest
            for ours, theirs in zip(found[1:], inner[1:]):
                ours.extend(theirs)  # type: ignore[attr-defined]
        elif step.opname in _GLOBALS:
            found.globals.append(value)
        elif step.opname in _ATTRIBUTES or step.opcode in dis.hasconst:
            words = value if isinstance(value, tuple) else (value,)
            found.names.extend(word for word in words if isinstance(word, str))
        elif step.opname == "IMPORT_NAME":
            (_, level), (_, members) = steps[-2:]
            found.imports.append(Import("." * level + value, members or ()))
        elif step.opname == "STORE_DEREF":
            found.assigned.append(value)
        if isinstance(value, frozenset):
            value = sorted(map(ascii, value))
        if step.opname not in ("NOP", "EXTENDED_ARG"):
            steps.append((step.opname, value))
    shape = code.co_varnames, code.co_argcount, code.co_kwonlyargcount, code.co_flags
    described = ascii([steps, shape, getattr(code, "co_exceptiontable", b"")])
    return found._replace(digest=hashlib.sha256(described.encode()).hexdigest())


def literals_in(body: CodeType) -> dict[str, object]:
    """The names to which a module's or a class's body gives a literal, and nothing else."""
    assigned: dict[str, list[dis.Instruction]] = {}
    steps = [step for step in dis.get_instructions(body) if step.opname != "EXTENDED_ARG"]
    for before, step in zip(steps, steps[1:]):
        if step.opname in ("STORE_NAME", "STORE_GLOBAL"):
            # After `x if y else z`, the step before is only one of those that may have run.
            assigned.setdefault(step.argval, []).append(step if step.is_jump_target else before)
    return {
        name: sources[0].argval
        for name, sources in assigned.items()
        if len(sources) == 1 and sources[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT")
    }


def written_by(code: CodeType) -> set[str]:
    """The names on each line that changes anything but a local variable."""
    lines: list[list[dis.Instruction]] = []
    starts = {offset for offset, _ in dis.findlinestarts(code)}
    for step in dis.get_instructions(code):
        if step.offset in starts or not lines:
            lines.append([])
        lines[-1].append(step)
    changing = [line for line in lines if any(map(_is_change, line))]
    return {step.argval for line in changing for step in line if _is_name(step)}


def _is_change(step: dis.Instruction) -> bool:
    is_store = step.opname.startswith(("STORE_", "DELETE_")) and "FAST" not in step.opname
    return is_store or (_is_name(step) and step.argval in _CHANGING)


def _is_name(step: dis.Instruction) -> bool:
    return step.opcode in dis.hasname or step.opcode in dis.hasfree
