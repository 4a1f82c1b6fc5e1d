"""What the parts of one run share."""

import os
import socket

import msgspec

from warmstart.errors import cause
from warmstart.identity.interpreter import is_bytecode
from warmstart.launch.activity import Activity
from warmstart.launch.ledger import Ledger
from warmstart.launch.metrics import write_metrics
from warmstart.launch.plan import Plan
from warmstart.launch.report import Report
from warmstart.launch.workspace import Workspace
from warmstart.snapshot.shelf import Shelf
from warmstart.store.bounded import Bounded
from warmstart.store.lease import Lease


def write_outputs(plan: Plan, store: Bounded, report: Report) -> None:
    """The files that `--report` and `--metrics` ask for."""
    report.store_requests, report.store_errors = store.requests, store.errors
    if path := plan.settings.metrics:
        try:
            write_metrics(report, path)
        except (OSError, UnicodeError) as error:
            report.warn(f"cannot write the metrics to {path} ({cause(error)})")
    report.write(plan.settings.report)


def this_run() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


class Context(msgspec.Struct, frozen=True):
    plan: Plan
    store: Bounded
    report: Report
    workspace: Workspace
    ledger: Ledger
    shelf: Shelf
    lease: Lease
    activity: Activity

    @property
    def noun(self) -> str:
        """What messages call its snapshots."""
        return "bytecode" if is_bytecode(self.plan.key.factors) else "snapshot"

    @property
    def no_snapshot(self) -> str:
        """What to tell someone who needs a snapshot that is not there."""
        return (
            f"no snapshot for key {self.workspace.key} in {self.store.location}; "
            f"make one with: {self.plan.command_line('compile')}"
        )

    @classmethod
    def open(cls, plan: Plan, store: Bounded, report: Report) -> "Context":
        settings = plan.settings
        workspace = Workspace.open(settings.work_dir, plan.key, settings.trusted)
        if settings.plain:
            workspace.mark_plain()
        key, ledger = workspace.key, Ledger(workspace)
        report.key, report.factors = key.digest, dict(key.factors)
        report.workspace = str(workspace.path)
        ledger.roll_back()
        lease = Lease(store, key.digest, this_run(), read_only=not settings.publishes)
        shelf = Shelf(store, key.digest, settings.trusted)
        return cls(plan, store, report, workspace, ledger, shelf, lease, Activity())
