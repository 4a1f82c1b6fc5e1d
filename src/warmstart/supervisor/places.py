"""Lets only as many cold servers start at once as the host has cores.

Followers need nothing until the builder is done, so on a busy host they give way to it. They are
held back, and not reniced, because a process cannot take its priority back.
"""

import os
import socket
import threading
import time
from collections.abc import Callable

from warmstart.report.report import Report
from warmstart.workspace.ledger import Ledger

# Servers that import for longer than this are not about to free a place.
_LONGEST, _PAUSE = 300.0, 0.1
# With this share of a core idle for this many seconds, there is no one to give way to.
_SPARE, _SAMPLE = 0.75, 3.0


class Place:
    def __init__(self, report: Report, wait: float) -> None:
        self._report, self._longest = report, min(_LONGEST, wait)
        self._cores = os.sched_getaffinity(0)
        self._asking, self._may_import = threading.Lock(), threading.Event()
        self.is_needless = threading.Event()  # it is up, or waits at the gate

    def hold(self, ledger: Ledger, connection: socket.socket) -> None:
        """Before the command imports a framework. Its first such process takes one for all."""
        if not self._asking.acquire(blocking=False):
            with connection:
                self._may_import.wait()
            return
        locks = [ledger.workspace.disk.lock(f"place-{n}.lock") for n in range(len(self._cores))]
        try:
            with connection:
                self._wait(lambda: ledger.version or any(lock.acquire() for lock in locks))
        finally:
            self._may_import.set()
        self.is_needless.wait()
        for lock in locks:
            lock.release()

    def _wait(self, has_place: Callable[[], object]) -> None:
        began = sampled_at = time.monotonic()
        idle, is_told = self._idle_seconds(), False
        while not has_place() and time.monotonic() - began < self._longest:
            if (now := time.monotonic()) - sampled_at >= _SAMPLE:
                before, idle = idle, self._idle_seconds()
                if idle - before >= _SPARE * (now - sampled_at):
                    break
                if not is_told:
                    self._report.tell("giving way", "this host is busy; letting a builder go first")
                sampled_at, is_told = now, True
            if self.is_needless.wait(_PAUSE):
                break
        if is_told:
            self._report.note("went on")

    def _idle_seconds(self) -> float:
        import psutil

        times = enumerate(psutil.cpu_times(percpu=True))
        return sum(each.idle + each.iowait for core, each in times if core in self._cores)
