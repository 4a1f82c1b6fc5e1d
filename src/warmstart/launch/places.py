"""Lets only as many cold servers start at once as the host has cores.

Followers need nothing until the builder is done, so on a busy host they give way to it. They are
held back, and not reniced, because a process cannot take its priority back.
"""

import os
import threading
import time

from warmstart.launch.context import Context
from warmstart.launch.locks import Lock

# Servers that import for longer than this are not about to free a place.
_LONGEST = 300.0
_PAUSE = 0.1
# With this share of a core idle for this many seconds, there is no one to give way to.
_SPARE, _SAMPLE = 0.75, 3.0


class Places:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._cores = os.sched_getaffinity(0)
        self._entering = threading.Lock()
        self._place: Lock | None = None
        self._done = context.plan.health is None or context.plan.member.has_peers

    def enter(self) -> None:
        """Call it before the command imports a framework."""
        with self._entering:
            if not self._done:
                self._wait_for_place()
                self._done = True

    def leave(self) -> None:
        """It is up, or waits at the gate."""
        self._done = True
        if self._place:
            self._place.release()

    def _wait_for_place(self) -> None:
        context, began = self._context, time.monotonic()
        sampled_at, idle, told = began, self._idle_seconds(), False
        while not (self._done or context.ledger.version or self._take()):
            now = time.monotonic()
            if now - began >= min(_LONGEST, context.plan.settings.wait):
                break
            if now - sampled_at >= _SAMPLE:
                before, idle = idle, self._idle_seconds()
                if idle - before >= _SPARE * (now - sampled_at):
                    break
                if not told:
                    context.report.tell(
                        "giving way", "this host is busy; letting a builder go first"
                    )
                sampled_at, told = now, True
            time.sleep(_PAUSE)
        if told:
            context.report.note("went on")

    def _take(self) -> bool:
        folder = self._context.workspace.path
        places = (Lock(folder / f"place-{number}.lock") for number in range(len(self._cores)))
        self._place = next((place for place in places if place.acquire()), None)
        return self._place is not None

    def _idle_seconds(self) -> float:
        import psutil

        times = psutil.cpu_times(percpu=True)
        return sum(
            each.idle + each.iowait for core, each in enumerate(times) if core in self._cores
        )
