"""Where a start's time went: its phases, and the same as a trace for Perfetto."""

import itertools
import math
from collections.abc import Sequence

import msgspec

from warmstart.report.report import Moment, Span

# The events that begin a phase, in the order of a start. A script may skip one, or have it late.
_PHASES = {
    "": "warmstart",
    "started the command": "imports",
    "asked for a model": "set-up and weights",
    "passed the gate": "code and warm-up",
    "ready": "",
}
_RANK = {event: rank for rank, event in enumerate(_PHASES)}


class Timeline(msgspec.Struct):
    """The part of a report that is drawn. An earlier release's has no spans."""

    timeline: list[Moment]
    spans: list[Span] = []

    def __post_init__(self) -> None:
        times = [each.seconds for each in self.timeline]
        times += [time for each in self.spans for time in (each.start, each.end)]
        if not all(0 <= each < 1e10 for each in times):
            raise ValueError("a time is out of range")

    @property
    def phases(self) -> list[Span]:
        """One after another, until the command was ready or had ended. `compile` repeats them."""
        marks = [Moment(0.0, "")]
        for moment in self.timeline:
            rank = _RANK.get(moment.event, 0)
            if rank > _RANK[marks[-1].event] or rank == 1:
                marks.append(moment)
        marks.append(Moment(max((each.seconds for each in self.timeline), default=0.0), ""))
        return [
            Span(name, first.seconds, second.seconds)
            for first, second in itertools.pairwise(marks)
            if (name := _PHASES[first.event])
        ]

    @property
    def tasks(self) -> list[Span]:
        """Those spans that began within the phases."""
        end = self.phases[-1].end
        return sorted((each for each in self.spans if each.start < end), key=lambda s: s.start)

    def trace(self) -> dict[str, object]:
        """In Chrome's trace event format, with times in microseconds. A thread is a row."""
        rows = {"phases": self.phases} | by_name(self.spans)
        events: list[dict[str, object]] = []
        for row, (name, spans) in enumerate(rows.items(), 1):
            where = {"pid": 1, "tid": row}
            events.append({"ph": "M", "name": "thread_name", "args": {"name": name}, **where})
            for each in spans:
                start, end = round(each.start * 1e6), round(each.end * 1e6)
                events.append(
                    {"ph": "X", "name": each.name, "ts": start, "dur": end - start, **where}
                )
        for moment in self.timeline:
            at = round(moment.seconds * 1e6)
            events.append({"ph": "i", "name": moment.event, "ts": at, "s": "p", "pid": 1, "tid": 1})
        return {"traceEvents": events}


def by_name(spans: Sequence[Span]) -> dict[str, list[Span]]:
    found: dict[str, list[Span]] = {}
    for each in spans:
        found.setdefault(each.name, []).append(each)
    return found


def bar(spans: Sequence[Span], total: float, width: int) -> str:
    """However short a span is, it shows."""
    scale, cells = width / max(total, 0.001), [" "] * width
    for each in spans:
        first = min(max(0, math.floor(each.start * scale + 0.5)), width - 1)
        for cell in range(first, min(max(first + 1, math.floor(each.end * scale + 0.5)), width)):
            cells[cell] = "█"
    return "".join(cells).rstrip()
