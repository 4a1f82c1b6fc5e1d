"""Keeps entries for the probe, which does no store I/O of its own."""

import base64
import threading
from typing import TYPE_CHECKING

from warmstart.entries.policy import DEFAULT_SIZE_LIMIT
from warmstart.launch.channel import Event
from warmstart.launch.context import Context

if TYPE_CHECKING:
    from warmstart.entries.table import Table


class Tables:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._open: dict[str, Table] = {}
        self._lock = threading.Lock()

    def answer(self, event: Event) -> str | None:
        """Values travel in base 64, and are never unpickled here."""
        table, key = self._table(event.what), event.key.encode()
        if event.event == "get":
            entry = table.get(key)
            return entry and base64.b64encode(entry.value).decode()
        if event.event == "set":
            table.set(key, base64.b64decode(event.value), pickled=False, expire=event.expire)
        elif event.event == "delete":
            table.delete(key)
        else:
            table.clear()
        return None

    def flush(self) -> None:
        for table in list(self._open.values()):
            table.flush()

    def _table(self, name: str) -> "Table":
        from warmstart.entries.table import Table

        with self._lock:
            if name not in self._open:
                policy, warn = self._context.plan.settings.for_entries, self._context.report.warn
                self._open[name] = Table(name, policy, DEFAULT_SIZE_LIMIT, warn)
            return self._open[name]
