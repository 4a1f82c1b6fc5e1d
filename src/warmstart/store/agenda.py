"""What a builder is at work on. From it another script's run tells what a wait would spare it."""

import heapq
from collections.abc import Collection, Mapping, Set

import msgspec

# These keep a lease's record small.
_MOST_SWEEPS, _MOST_TIMED, _NAME_LENGTH = 32, 64, 12


class Agenda(msgspec.Struct, frozen=True):
    sweeps: list[str] = []  # of its programs. Empty if they are not known, or are too many
    seconds: dict[str, float] = {}  # of its longest compiles so far, by the start of their lookups

    @classmethod
    def of(cls, sweeps: Collection[str], seconds: Mapping[str, float]) -> "Agenda":
        longest = heapq.nlargest(_MOST_TIMED, seconds, key=seconds.__getitem__)
        return cls(
            sorted(sweeps) if len(sweeps) <= _MOST_SWEEPS else [],
            {name[:_NAME_LENGTH]: round(seconds[name], 1) for name in longest},
        )

    def is_for_other_scripts(self, sweeps: Set[str]) -> bool:
        return bool(self.sweeps and sweeps) and sweeps.isdisjoint(self.sweeps)

    def seconds_for(self, lookup: str) -> float:
        return self.seconds.get(lookup[:_NAME_LENGTH], 0.0)
