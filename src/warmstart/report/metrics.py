"""A run's report as a Prometheus text file, for node_exporter's textfile collector."""

from pathlib import Path

from warmstart.report.report import Report

_OUTCOMES = ("warm", "compiled", "idle", "bypassed", "refused", "failed", "proven", "pulled")


def write_metrics(report: Report, path: Path) -> None:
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
    gauge("ready", "Whether the command has answered its readiness URL.", value=report.ready)
    gauge("waited_seconds", "Time spent waiting for other runs.", value=report.waited_seconds)
    restoring = sum(each.seconds for each in (*report.restored, *report.borrowed))
    gauge("restore_seconds", "Time spent restoring and borrowing.", value=restoring)
    gauge(
        "compiles", "Compiles.", "phase", before_ready=len(report.compiles) - late, after_ready=late
    )
    gauge("store_errors", "Operations on the store that failed.", value=report.store_errors)
    write_to_textfile(str(path), registry)
