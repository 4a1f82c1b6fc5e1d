"""Work beside a run that the command never waits for, and whose failure is of no interest."""

import contextlib
import threading
import time
from collections.abc import Callable

from warmstart.console import say
from warmstart.errors import WarmstartError
from warmstart.launch import idle
from warmstart.launch.context import Context

# How long the end of a run waits for them, so that a short command's are not cut off.
_PATIENCE = 2.0
# A miss reads this many manifests to explain itself. `why` reads more.
_NEAREST_AMONG = 50
_MOST_NAMED = 3


class Errands:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._threads: list[threading.Thread] = []

    def note_use(self) -> None:
        """For `ls` and `gc`."""
        if not self._context.plan.settings.read_only:
            self._start(self._context.shelf.note_use)

    def explain_miss(self) -> None:
        self._start(self._explain_miss)

    def bound_workspaces(self) -> None:
        self._start(lambda: idle.bound(self._context.plan.settings.work_dir))

    def finish(self) -> None:
        give_up = time.monotonic() + _PATIENCE
        for thread in self._threads:
            thread.join(max(0.0, give_up - time.monotonic()))

    def _explain_miss(self) -> None:
        from warmstart.identity.differences import nearest

        context = self._context
        factors, trusted = context.workspace.key.factors, context.plan.settings.trusted
        if found := nearest(context.store, factors, trusted, _NEAREST_AMONG):
            named = [str(each) for each in found.differences[:_MOST_NAMED]]
            more = len(found.differences) - len(named)
            rest = f"; {more} more in `warmstart why`" if more else ""
            say(f"the nearest snapshot, {found.listed.id}, differs in: {'; '.join(named)}{rest}")

    def _start(self, errand: Callable[[], object]) -> None:
        def quietly() -> None:
            with contextlib.suppress(WarmstartError, OSError):
                errand()

        (thread := threading.Thread(target=quietly, daemon=True)).start()
        self._threads.append(thread)
