"""Sends a cache's writes to the store in the background."""

import atexit
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from warmstart.store.bounded import DEADLINE
from warmstart.store.interface import StoreError

# After a failure the store is left alone for this long, by lookups as well.
REST = 30.0
# Sending begins when writes pause, or after so many pauses' time: a burst is not slowed by it,
# and a key that is set in a loop is sent once.
_PAUSE, _MOST_PAUSES = 0.1, 20


class Uploader:
    """`send` has no deadline of its own: the thread that calls it can be left behind."""

    def __init__(self, send: Callable[[str], None], failed: Callable[[Exception], None]) -> None:
        self._send = send
        self._failed = failed
        self._pending: dict[str, None] = {}  # in order
        self._changed = threading.Condition()
        self._sending = threading.Lock()
        self._hurry = threading.Event()
        self._running = False
        self._pid = os.getpid()
        self._finalizer: Any = None
        self._sent = self._failures = 0

    @property
    def is_idle(self) -> bool:
        return not self._running

    def add(self, id: str) -> None:
        with self._changed:
            self._pending[id] = None
            if self._running:
                return
            self._running = True
            atexit.register(self.flush)
            # A multiprocessing worker ends without running atexit's functions.
            # Another thread may be halfway through importing this, but not in a worker.
            finalize = getattr(sys.modules.get("multiprocessing.util"), "Finalize", None)
            self._finalizer = finalize and finalize(None, self.flush, exitpriority=0)
        try:
            threading.Thread(target=self._run, daemon=True).start()
        except RuntimeError:  # Python is already shutting down
            self._hurry.set()
            self._run(once=True)

    def flush(self) -> None:
        """Returns when all is sent, when a write fails, or when none has finished for a while."""
        if os.getpid() != self._pid:
            return  # a forked child inherits the parent's exit functions, but not its thread
        with self._changed:
            failures = self._failures
            while self._running and self._failures == failures:
                self._hurry.set()
                sent = self._sent
                if not self._changed.wait(DEADLINE) and self._sent == sent:
                    self._failed(StoreError(f"no answer from the store in {DEADLINE:g} s"))
                    return

    @contextlib.contextmanager
    def paused(self, patience: float) -> Iterator[None]:
        """So that a write on its way cannot land after a delete."""
        if not self._sending.acquire(timeout=patience):
            raise StoreError(f"no answer from the store in {patience:g} s")
        try:
            yield
        finally:
            self._sending.release()

    def _run(self, *, once: bool = False) -> None:
        for _ in range(_MOST_PAUSES):
            before = len(self._pending)
            if self._hurry.wait(_PAUSE) or len(self._pending) == before:
                break
        while batch := self._take():
            for index, id in enumerate(batch):
                try:
                    with self._sending:
                        self._send(id)
                except Exception as error:  # whatever it is, this thread must not die of it
                    self._failed(error)
                    if once:
                        return
                    self._put_back(batch[index:])
                    break
                self._sent += 1
                time.sleep(0)  # a delete may be waiting for the lock

    def _take(self) -> list[str]:
        with self._changed:
            batch, self._pending = list(self._pending), {}
            if not batch:
                self._running = False
                self._hurry.clear()
                atexit.unregister(self.flush)
                if self._finalizer:
                    self._finalizer.cancel()
                self._changed.notify_all()
            return batch

    def _put_back(self, ids: list[str]) -> None:
        with self._changed:
            self._pending = dict.fromkeys(ids) | self._pending
            self._failures += 1
            self._hurry.clear()
            self._changed.notify_all()
        self._hurry.wait(REST)
