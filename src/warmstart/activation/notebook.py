"""What is different in IPython: the process outlives its errors, and the terminal is not seen."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

# Seconds for the last lines of a supervisor that has ended.
_PATIENCE = 1.0


class Refused(BaseException):
    """Ends a cell, where a script would exit. Frameworks catch an `Exception`, and go on."""


def shell() -> Any:
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def after_each_cell(action: Callable[[BaseException | None], object]) -> Callable[[], None]:
    """The action gets the cell's error. Returns the function that undoes it."""
    if not (found := shell()):
        return lambda: None

    def call(result: object) -> None:
        action(getattr(result, "error_in_exec", None))

    def undo() -> None:
        with contextlib.suppress(ValueError):
            found.events.unregister("post_run_cell", call)

    found.events.register("post_run_cell", call)
    return undo


def after_this_cell(action: Callable[[], object]) -> Callable[[], None]:
    def once(_: object) -> None:
        undo()
        action()

    undo = after_each_cell(once)
    return undo


def refusal_in_this_process() -> Callable[[str], None]:
    """A fork has no cell to end."""
    kernel = os.getpid()

    def refuse(reason: str) -> None:
        if os.getpid() == kernel:
            raise Refused(f"warmstart: {reason}")

    return refuse


@contextlib.contextmanager
def relay() -> Iterator[int | None]:
    """A descriptor whose lines go to `sys.stderr`. Not every kernel shows what goes to number 2."""
    if not shell():
        yield None
        return
    ours, theirs = os.pipe()

    def copy() -> None:
        with open(ours, errors="replace") as lines:
            for line in lines:
                with contextlib.suppress(OSError, ValueError):
                    print(line, end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=copy, name="warmstart", daemon=True)
    thread.start()
    try:
        yield theirs
    finally:
        os.close(theirs)
        thread.join(_PATIENCE)
