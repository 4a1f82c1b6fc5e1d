"""What the command's compilers are doing, and have done. A value: each change makes a new one."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from warmstart.console import plural
from warmstart.report.report import Compile
from warmstart.workspace.damage import SAVING

_SLACK = 0.05  # for the coarse clock by which files are stamped
_MOST_SPELLS = 1000


class Activity(msgspec.Struct, frozen=True):
    open: Mapping[int, str] = {}  # the kind of each request that was let through, and goes on
    spells: tuple[tuple[float, float], ...] = ()  # when some were open: from, until
    quiet_since: float = math.inf  # never while one is open, or before the first
    count: int = 0  # of compiles, with those that only their files have shown
    has_seen: bool = False  # a hook has seen one
    has_seen_unexempt: bool = False
    has_redone: bool = False  # work that was thought to leave no file
    unsealed: tuple[Compile, ...] = ()
    unsealed_since: float = math.inf
    missed: frozenset[str] = frozenset()  # the lookups that led to compiles, by their names
    seconds: float = 0.0  # that those took, up to `since`
    since: float = 0.0
    sealed_seconds: float = 0.0  # that the earlier ones took

    def __repr__(self) -> str:
        return f"Activity({len(self.open)} open, {len(self.unsealed)} unsealed)"

    @property
    def is_compiling(self) -> bool:
        return "compile" in self.open.values()

    def was_busy(self, when: float) -> bool:
        return any(began - _SLACK <= when <= ended for began, ended in reversed(self.spells))

    def opened(self, id: int, kind: str, now: float) -> "Activity":
        goes_on = bool(self.spells) and self.spells[-1][1] >= now
        earlier = self.spells[:-1] if goes_on else self.spells[-_MOST_SPELLS:]
        spells = *earlier, (self.spells[-1][0] if goes_on else now, math.inf)
        return replace(
            self._at(now), open={**self.open, id: kind}, spells=spells, quiet_since=math.inf
        )

    def closed(self, id: int, now: float) -> "Activity":
        rest = replace(self._at(now), open={k: kind for k, kind in self.open.items() if k != id})
        if rest.open:
            return rest
        spell = self.spells[-1][0], now + (SAVING if self.count else _SLACK)
        return replace(rest, spells=(*self.spells[:-1], spell), quiet_since=now)

    def compiled(self, compile: Compile, now: float) -> "Activity":
        return replace(
            self,
            count=self.count + 1,
            unsealed=(*self.unsealed, compile),
            unsealed_since=min(self.unsealed_since, now),
            quiet_since=math.inf if self.open else now,
        )

    def sealed(self, then: "Activity", now: float) -> "Activity":
        rest = self.unsealed[len(then.unsealed) :]
        since = now if rest else math.inf
        return replace(
            self,
            unsealed=rest,
            unsealed_since=since,
            seconds=self.seconds - then.seconds,
            sealed_seconds=self.sealed_seconds + then.seconds,
        )

    def _at(self, now: float) -> "Activity":
        return replace(
            self, seconds=self.seconds + (now - self.since) * self.is_compiling, since=now
        )


def summarise(compiles: Sequence[Compile]) -> str:
    """Such as `1 inductor graph, 7 inductor-c++ kernels`."""
    counts = Counter(f"{c.compiler} {c.what.partition(' ')[0]}" for c in compiles)
    many = ", ".join(plural(count, kind) for kind, count in counts.items())
    return str(compiles[0]) if len(compiles) == 1 else many
