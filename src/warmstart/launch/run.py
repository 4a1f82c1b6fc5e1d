"""The life of one run."""

import threading

from warmstart.engines.command import Endpoint
from warmstart.errors import WarmstartError, cause
from warmstart.launch.child import Child, shell_status
from warmstart.launch.plan import Plan
from warmstart.launch.report import Report
from warmstart.launch.session import TICK, Session
from warmstart.launch.workspace import Workspace
from warmstart.store import open_store


def run(plan: Plan) -> int:
    """Run the command with a warm cache. Returns its status, or minus the signal that ended it."""
    store = open_store(plan.settings.store)
    report = Report(store=store.location)
    try:
        session = Session(plan, store, Workspace.open(plan.settings.work_dir, plan.key), report)
    except (WarmstartError, OSError) as error:
        report.outcome = "bypassed"
        report.warn(f"{cause(error)}; running without a shared cache (see --work-dir)")
        status = Child(plan.argv, plan.environ).wait()
    else:
        child = Child(plan.argv, session.environment)
        ended = threading.Event()
        if plan.health:
            watch = plan.health, child.pid, session, ended
            threading.Thread(target=_await_ready, args=watch, daemon=True).start()
        status = child.wait()
        ended.set()
        session.finish(succeeded=status == 0)
    report.exit_status = shell_status(status)
    report.write(plan.settings.report)
    return status


def _await_ready(health: Endpoint, pid: int, session: Session, ended: threading.Event) -> None:
    from warmstart.launch.readiness import is_ready  # only a server pays for its imports

    while not ended.wait(TICK):
        if is_ready(health, pid):
            session.became_ready()
            return
