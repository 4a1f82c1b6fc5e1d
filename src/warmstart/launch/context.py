"""What the parts of one run share."""

import os
import socket
from dataclasses import dataclass

from warmstart.launch.activity import Activity
from warmstart.launch.ledger import Ledger
from warmstart.launch.plan import Plan
from warmstart.launch.report import Report
from warmstart.launch.workspace import Workspace
from warmstart.snapshot.shelf import Shelf
from warmstart.store.interface import Store
from warmstart.store.lease import Lease


def this_run() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


@dataclass(frozen=True, slots=True)
class Context:
    plan: Plan
    report: Report
    workspace: Workspace
    ledger: Ledger
    shelf: Shelf
    lease: Lease
    activity: Activity

    @classmethod
    def open(cls, plan: Plan, store: Store, report: Report) -> "Context":
        settings = plan.settings
        workspace = Workspace.open(settings.work_dir, plan.key, settings.trusted)
        key, ledger = workspace.key, Ledger(workspace)
        report.key, report.factors = key.digest, dict(key.factors)
        report.workspace = str(workspace.path)
        ledger.roll_back()
        lease = Lease(store, key.digest, this_run(), read_only=not settings.publishes)
        shelf = Shelf(store, key.digest, settings.trusted)
        return cls(plan, report, workspace, ledger, shelf, lease, Activity())
