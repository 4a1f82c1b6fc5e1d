"""`stats`: what the cache has done, in all, by day and by command."""

from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from warmstart.report.history import Start


class Totals(msgspec.Struct):
    """Its fields are public, as the output of `--json`."""

    starts: int  # which are hits, borrows, misses or refused
    hits: int
    borrows: int
    misses: int
    refused: int
    builds: int  # by `compile`
    causes: dict[str, int]  # of the misses
    compiles: dict[str, int]  # by compiler
    compile_seconds: float
    saved_seconds: float
    waited_seconds: float

    @classmethod
    def of(cls, starts: Sequence[Start]) -> "Totals":
        results = Counter(each.result for each in starts)
        compiles: Counter[str] = Counter()
        for each in starts:
            compiles.update(each.compiles)
        return cls(
            starts=len(starts) - results["build"],
            hits=results["hit"],
            borrows=results["borrow"],
            misses=results["miss"],
            refused=results["refused"],
            builds=results["build"],
            causes=dict(Counter(e.cause for e in starts if e.result == "miss").most_common()),
            compiles=dict(compiles.most_common()),
            compile_seconds=round(sum(each.compile_seconds for each in starts), 1),
            saved_seconds=round(sum(each.saved_seconds for each in starts), 1),
            waited_seconds=round(sum(each.waited_seconds for each in starts), 1),
        )


class Stats(msgspec.Struct):
    """Its fields are public, as the output of `--json`."""

    source: str  # the store, or the folder on this host
    since: str
    total: Totals
    days: dict[str, Totals]
    commands: dict[str, Totals]

    @classmethod
    def of(cls, source: str, since: str, starts: Sequence[Start]) -> "Stats":
        def by(field: Callable[[Start], str]) -> dict[str, Totals]:
            groups: dict[str, list[Start]] = {}
            for each in starts:
                groups.setdefault(field(each), []).append(each)
            return {name: Totals.of(groups[name]) for name in sorted(groups)}

        return cls(source, since, Totals.of(starts), by(lambda e: e.day), by(lambda e: e.command))
