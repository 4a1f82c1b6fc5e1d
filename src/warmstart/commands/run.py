"""`warmstart run`: supervise a command, or at least run it."""

import signal
from collections.abc import Mapping

from warmstart import debug
from warmstart.commands.models import require_models
from warmstart.errors import WarmstartError
from warmstart.plan import nesting
from warmstart.plan.plan import Plan
from warmstart.process.child import Child, shell_status
from warmstart.report.outputs import reporting
from warmstart.report.report import Report
from warmstart.store.bounded import Bounded
from warmstart.supervisor.live import Supervised, Supervisor


class Spawned:
    is_child = True

    def __init__(self, plan: Plan, child: Child) -> None:
        self._plan, self._child = plan, child
        self.pid, self.ended = child.pid, child.ended

    def start(self, environ: Mapping[str, str]) -> None:
        self._child.start(self._plan.argv, environ)

    def kill(self, failure: WarmstartError) -> None:
        self._child.send(signal.SIGKILL)

    def ready(self, server: Plan) -> WarmstartError | None:
        return None

    def wait(self) -> int:
        return self._child.wait()


def run(plan: Plan, child: Child) -> int:
    """Returns the command's status, or minus the signal that ended it."""
    command = Spawned(plan, child)
    if nesting.is_within_guarantee(plan.environ):
        command.start(nesting.join(plan.bare_environment, plan.settings))
        return command.wait()
    store = plan.settings.open_store(read_only=plan.settings.read_only)
    with reporting(plan.settings, store) as report:
        if plan.settings.offline:
            require_models(plan)
        status = supervise(plan, store, report, command)
        report.exit_status = shell_status(status)
        return status


def supervise(plan: Plan, store: Bounded, report: Report, command: Supervised) -> int:
    """If there can be no workspace, a command that is not strict does without."""
    supervisor = Supervisor(plan, store, report, command)
    try:
        return supervisor.run()
    except Exception as error:
        if supervisor.has_started or (plan.settings.strict and isinstance(error, WarmstartError)):
            raise
        if plan.settings.strict:
            raise WarmstartError(debug.describe(error)) from error
        report.outcome, report.cause = "bypassed", "no workspace"
        report.warn(f"{debug.describe(error)}; running without a shared cache")
    command.start(plan.bare_environment)
    return command.wait()
