"""Runs the import of a large framework, with all that it imports in turn, in better conditions."""

from __future__ import annotations

from .. import stack
from . import garbage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Their modules take seconds to import.
HEAVY = ("torch", "vllm", "jax")

_is_running = False


def runner_for(module: str) -> Callable[[Callable[[], None]], None] | None:
    return _run if module.partition(".")[0] in HEAVY and not _is_running else None


def _run(execute: Callable[[], None]) -> None:
    global _is_running
    _is_running = True
    try:
        with garbage.Pause():
            stack.call(execute)
    finally:
        _is_running = False
