"""Prometheus text files, for node_exporter's textfile collector: one run's, and many starts'."""

from collections.abc import Iterable
from pathlib import Path

from warmstart.report.history import Start
from warmstart.report.report import Report

_OUTCOMES = ("warm", "compiled", "idle", "bypassed", "refused", "failed", "proven", "pulled")
_TIMES = {
    "compile_seconds": "Time spent compiling.",
    "saved_seconds": "Time that the code which was reused had taken to compile.",
    "waited_seconds": "Time spent waiting for other runs.",
}


def write_metrics(report: Report, path: Path, *, has_ended: bool) -> None:
    from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, label: str = "", **values: float) -> None:
        labels = ["key", "file", label] if label else ["key", "file"]
        metric = Gauge(f"warmstart_{name}", meaning, labels, registry=registry)
        for which, value in values.items():
            # The collector refuses equal series from two files, as replicas on a host would write.
            metric.labels(*[(report.key or "")[:12], path.stem, which][: len(labels)]).set(value)

    late = sum(each.after_ready for each in report.compiles)
    outcomes = {each: float(each == report.outcome) for each in _OUTCOMES}
    gauge("outcome", "1 for what the run came to.", "outcome", **outcomes)
    is_ready = report.ready and not has_ended
    gauge("ready", "1 from the command's readiness until its end.", value=is_ready)
    gauge("borrowed", "1 if it has used another key's code.", value=report.has_borrowed)
    gauge("miss", "1 for why it compiled.", "cause", **({report.cause: 1} if report.cause else {}))
    for name, meaning in _TIMES.items():
        gauge(name, meaning, value=getattr(report, name))
    restoring = sum(each.seconds for each in (*report.restored, *report.borrowed))
    gauge("restore_seconds", "Time spent restoring and borrowing.", value=restoring)
    gauge(
        "compiles", "Compiles.", "phase", before_ready=len(report.compiles) - late, after_ready=late
    )
    gauge("store_errors", "Operations on the store that failed.", value=report.store_errors)
    write_to_textfile(str(path), registry)


def write_totals(starts: Iterable[Start], path: Path) -> None:
    """Gauges, since the days that they count move on."""
    from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        labels = "file", "command", *labels
        return Gauge(f"warmstart_stats_{name}", meaning, labels, registry=registry)

    count = gauge("starts", "Starts, and builds by `compile`.", "result", "cause")
    compiles = gauge("compiles", "Compiles.", "compiler")
    times = {name: gauge(name, meaning) for name, meaning in _TIMES.items()}
    for each in starts:
        count.labels(path.stem, each.command, each.result, each.cause).inc()
        for compiler, number in each.compiles.items():
            compiles.labels(path.stem, each.command, compiler).inc(number)
        for name, metric in times.items():
            metric.labels(path.stem, each.command).inc(getattr(each, name))
    write_to_textfile(str(path), registry)
