"""The life of one run."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from warmstart.errors import Refused, WarmstartError, cause
from warmstart.launch import nesting
from warmstart.launch.child import Child, Keeper, shell_status
from warmstart.launch.context import Context, write_outputs
from warmstart.launch.models import require_models
from warmstart.launch.plan import Plan
from warmstart.launch.report import Report
from warmstart.launch.session import TICK, Session
from warmstart.store import open_store
from warmstart.store.bounded import Bounded


def run(plan: Plan, keeper: Keeper) -> int:
    """Run the command with a warm cache. Returns its status, or minus the signal that ended it."""
    if nesting.is_within_guarantee(plan.environ):
        return nesting.join(plan.argv, plan.bare_environment, plan.settings, keeper)
    store = open_store(plan.settings.store, read_only=plan.settings.read_only)
    with reporting(plan, store) as report:
        if plan.settings.offline:
            require_models(plan)
        if session := open_session(plan, store, report):
            status = supervise(session, keeper)
        else:
            status = Child(keeper, plan.argv, plan.bare_environment).wait()
        report.exit_status = shell_status(status)
        return status


def open_session(plan: Plan, store: Bounded, report: Report) -> Session | None:
    """None if there can be no workspace, and the command may do without."""
    try:
        return Session(Context.open(plan, store, report))
    except (WarmstartError, OSError) as error:
        if plan.settings.strict:
            raise WarmstartError(f"{cause(error)}; see --work-dir") from error
        report.outcome = "bypassed"
        report.warn(f"{cause(error)}; running without a shared cache (see --work-dir)")
        return None


def supervise(
    session: Session, keeper: Keeper, once_ready: Callable[[Child], None] | None = None
) -> int:
    """Start the command and see it to its end. What `once_ready` stops has succeeded."""
    status = None
    ended = threading.Event()
    try:
        plan = session.context.plan
        child = Child(keeper, plan.argv, session.start(), disposable=plan.settings.proving)
        session.context.report.note("started the command")
        session.guard.stop_command = child.kill
        if session.guard.failure:
            child.kill(wait=False)
        session.watch_processes(child.pid)
        watch = session, child, ended, once_ready
        threading.Thread(target=_watch, args=watch, daemon=True).start()
        status = child.wait()
    finally:
        ended.set()
        session.finish(succeeded=status == 0)
    if session.guard.failure:
        raise session.guard.failure
    return status


@contextlib.contextmanager
def reporting(plan: Plan, store: Bounded) -> Iterator[Report]:
    report = Report(store=store.location)
    try:
        yield report
    except WarmstartError as error:
        report.outcome = "refused" if isinstance(error, Refused) else "failed"
        report.error, report.exit_status = str(error), error.status
        raise
    finally:
        report.note("ended")
        write_outputs(plan, store, report)


def _watch(
    session: Session,
    child: Child,
    ended: threading.Event,
    once_ready: Callable[[Child], None] | None,
) -> None:
    health = session.context.plan.health
    if health:
        from warmstart.launch.readiness import is_ready  # only a server pays for its imports

    while not ended.wait(TICK):
        session.guard.watch_for_probe(child.pid, time.monotonic())
        if health and is_ready(health, child.pid):
            session.became_ready()
            if once_ready:
                once_ready(child)
            return
