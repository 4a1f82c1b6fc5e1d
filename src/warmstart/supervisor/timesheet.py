"""Times the compiles that no cache keeps, so that a proof can say what each start pays, and why."""

import time
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from warmstart.probe.supervisor import without_addresses
from warmstart.report.report import Compile
from warmstart.snapshot.manifest import Redone


class _Job(msgspec.Struct, frozen=True):
    name: str
    reason: str  # why no cache keeps it; empty if one does
    seconds: float = 0.0


class Timesheet:
    def __init__(self) -> None:
        self._open: dict[int, tuple[str, float]] = {}
        self._jobs: dict[str, _Job] = {}  # by digest

    @property
    def uncached(self) -> frozenset[str]:
        return frozenset(digest for digest, job in self._jobs.items() if job.reason)

    def begin(self, id: int, compile: Compile, digest: str, reason: str) -> None:
        self._jobs.setdefault(digest, _Job(without_addresses(str(compile)), reason))
        self._open[id] = digest, time.monotonic()

    def note_uncached(self, digest: str, outcome: str, reason: str) -> None:
        """A proof has both: the first lets such a compile begin, and the second lets it count."""
        if job := self._jobs.get(digest):
            self._jobs[digest] = replace(job, reason=reason)
            self._jobs.setdefault(outcome, _Job(job.name, reason))

    def end(self, id: int) -> None:
        """Ranks do the same work side by side, so the longest counts."""
        if id in self._open:
            digest, began = self._open.pop(id)
            job = self._jobs[digest]
            self._jobs[digest] = replace(job, seconds=max(job.seconds, time.monotonic() - began))

    def reasons(self, compiles: Iterable[Compile]) -> dict[Compile, str]:
        """Those of them that no cache keeps, and why. Any thread may ask."""
        known = {job.name: job.reason for job in self._jobs.copy().values() if job.reason}
        named = ((each, without_addresses(str(each))) for each in compiles)
        return {each: known[name] for each, name in named if name in known}

    def of(self, digests: frozenset[str]) -> dict[str, Redone]:
        """Those of them that this run has done, by name. Any thread may ask."""
        found: dict[str, Redone] = {}
        for digest, job in sorted(self._jobs.copy().items()):
            if job.reason and digest in digests:
                before = found.get(job.name, Redone((), 0.0))
                seconds = round(before.seconds + job.seconds, 3)
                found[job.name] = Redone((*before.digests, digest), seconds, job.reason)
        return found
