"""Who assigns to a name: the compiler's own source, for which it is state, or the program's."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from typing import Any, NamedTuple

from .ownership import is_framework, namespace

_ASSIGN = r" *[-+*|]?=(?!=)"
_CHANGE = r"\.(?:append|extend|insert|add|update|setdefault|remove|discard|pop|clear)\("
_changes_in = re.compile(
    rf"(?<!\bself)\.(\w+){_ASSIGN}|\b(\w+)(?:\[.*\]{_ASSIGN}|{_CHANGE})|\bdel [\w.]*?(\w+)\["
).findall
# Code that has one of these may change any name that it mentions, in a string too.
_is_reflective = re.compile(r"\b(?:setattr|vars|__dict__|patch\.(?:object|dict))\b").search
_imported_as = re.compile(r"\b(\w+) as (\w+)").findall
_kept_as = re.compile(r"\b(\w+) = (?:\w+\.)*(\w+)\b").findall
_words_in = re.compile(r"\w+").findall


class _Text(NamedTuple):
    words: frozenset[str]
    changed: frozenset[str]


def changed_by_program(*owners: str) -> frozenset[str]:
    """The names that are changed in those texts of the program's that mention any of the owners."""
    cells = namespace(sys.modules.get("__main__")).get("_ih")  # of a notebook
    texts = _program_texts(len(sys.modules), (*cells,) if type(cells) is list else ())
    return frozenset().union(*(each.changed for each in texts if not each.words.isdisjoint(owners)))


@functools.cache
def is_state(module: str, name: str) -> bool:
    """Whether the compiler itself changes that table or variable of one of its modules."""
    word = re.escape(name)
    stores = rf"(?<!self)\.{word}(?: *:[^=\n]*)?{_ASSIGN}|\b{word}(?:\[.*\]{_ASSIGN}|{_CHANGE})"
    if re.search(rf"{stores}|global [\w, ]*\b{word}\b", source_of(module)):
        return True
    packages = f"{module.partition('.')[0]}.", "vllm."
    sources = (source_of(each) for each in list(sys.modules) if each.startswith(packages))
    return any(name in source and re.search(stores, source) for source in sources)


@functools.cache
def is_state_of_instances(cls: type, name: str) -> bool:
    """Whether the compiler changes that attribute, once an instance has been made."""
    sources = map(source_of, {base.__module__ for base in cls.__mro__})
    methods = (method for source in sources for method in source.split("    def ")[1:])
    later = (each for each in methods if not each.startswith(("__init__", "__post_init__")))
    changes = re.compile(rf"\.{re.escape(name)}(?:{_ASSIGN}|{_CHANGE}|\[)")
    return any(map(changes.search, later)) or is_state(cls.__module__, name)


def source_of(module: str) -> str:
    members = namespace(sys.modules.get(module))
    file = str(members.get("__file__"))
    with contextlib.suppress(OSError, KeyError, AttributeError):
        if file.endswith(".py"):
            return str(members["__loader__"].get_data(file), "utf-8", "replace")
    return ""


@functools.lru_cache(maxsize=1)
def _program_texts(loaded: int, cells: tuple[Any, ...]) -> list[_Text]:
    """Of its modules that no installer has put there, of its cells, and of `python -c`."""
    typed = "\n".join(map(str, [*cells, *getattr(sys, "orig_argv", ())]))
    return [*filter(None, map(_text_of, list(sys.modules))), _read(typed)]


@functools.cache
def _text_of(module: str) -> _Text | None:
    file = namespace(sys.modules.get(module)).get("__file__")
    is_own = type(file) is str and "-packages/" not in file and not is_framework(module)
    is_warmstart = module.partition(".")[0] == "warmstart"  # which may be run from a checkout
    return _read(source_of(module)) if is_own and not is_warmstart else None


def _read(source: str) -> _Text:
    words = frozenset(_words_in(source))
    changed = {"".join(each) for each in _changes_in(source)}
    changed |= {name for name, alias in _imported_as(source) if alias in changed}
    changed |= {name for alias, name in _kept_as(source) if alias in changed}
    return _Text(words, words if _is_reflective(source) else frozenset(changed))
