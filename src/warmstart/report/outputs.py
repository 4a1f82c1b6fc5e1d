"""The files that `--report` and `--metrics` ask for."""

import contextlib
from collections.abc import Iterator

from warmstart.console import say
from warmstart.errors import Refused, WarmstartError, cause
from warmstart.plan.settings import Settings
from warmstart.process.threads import start_or_run
from warmstart.report.metrics import write_metrics
from warmstart.report.report import Report
from warmstart.store.bounded import DEADLINE, Bounded


def write_outputs(report: Report, settings: Settings, store: Bounded) -> None:
    report.store_requests, report.store_errors = store.requests, store.errors
    if settings.metrics:
        try:
            write_metrics(report, settings.metrics)
        except (OSError, UnicodeError) as error:
            report.warn(f"cannot write the metrics to {settings.metrics} ({cause(error)})")
    report.write(settings.report)


@contextlib.contextmanager
def reporting(settings: Settings, store: Bounded) -> Iterator[Report]:
    report = Report(store=store.location)
    try:
        yield report
    except WarmstartError as error:
        report.outcome = "refused" if isinstance(error, Refused) else "failed"
        report.error, report.exit_status = str(error), error.status
        raise
    finally:
        report.note("ended")
        if settings.report or settings.metrics:
            _write_in_time(report, settings, store)


def _write_in_time(report: Report, settings: Settings, store: Bounded) -> None:
    """A hung mount, or a pipe that no one reads, must not withhold the command's status."""
    if not start_or_run(lambda: write_outputs(report, settings, store), DEADLINE):
        say(f"gave up on writing the report or the metrics after {DEADLINE:g} s")
