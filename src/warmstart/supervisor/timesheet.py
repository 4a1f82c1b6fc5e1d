"""Times the compiles that may never be cached, so that a proof can say what each start pays."""

import time

from warmstart.probe.supervisor import without_addresses
from warmstart.report.report import Compile
from warmstart.snapshot.manifest import Redone


class Timesheet:
    def __init__(self) -> None:
        self._open: dict[int, tuple[str, float]] = {}
        self._done: dict[str, tuple[str, float]] = {}  # by digest: its name and its seconds

    @property
    def digests(self) -> frozenset[str]:
        return frozenset(self._done)

    def begin(self, id: int, compile: Compile, digest: str) -> None:
        self._done.setdefault(digest, (without_addresses(str(compile)), 0.0))
        self._open[id] = digest, time.monotonic()

    def end(self, id: int) -> None:
        """Ranks do the same work side by side, so the longest counts."""
        if id in self._open:
            digest, began = self._open.pop(id)
            name, seconds = self._done[digest]
            self._done[digest] = name, max(seconds, time.monotonic() - began)

    def of(self, digests: frozenset[str]) -> dict[str, Redone]:
        """Those of them that this run has done, by name. Any thread may ask."""
        found: dict[str, dict[str, float]] = {}
        for digest, (name, seconds) in self._done.copy().items():
            if digest in digests:
                found.setdefault(name, {})[digest] = seconds
        return {n: Redone((*sorted(t),), round(sum(t.values()), 3)) for n, t in found.items()}
