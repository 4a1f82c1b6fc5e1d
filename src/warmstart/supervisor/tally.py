"""For the report and `stats`: why a run compiled, and how much compiling it was spared."""

import contextlib
import math
import time

from warmstart.errors import WarmstartError
from warmstart.identity.differences import Difference, Nearest
from warmstart.identity.series import subject
from warmstart.identity.stand_in import STAND_IN
from warmstart.plan.plan import Plan
from warmstart.report.outputs import counting
from warmstart.report.report import Report
from warmstart.supervisor.state import State
from warmstart.supervisor.tasks import Tasks

# By the factors that differ from the nearest snapshot. The first that has any is the cause.
_CAUSES = {
    "first start": (STAND_IN,),
    "another key": ("key:", "member"),
    "hardware": ("cpu", "threads", "gpu", "accelerator"),
    "packages": ("package:", "python", "compiler:", "libc"),
    "variables": ("env:",),
    "edited script": ("script:", "model:", "hf-config-path:"),
    "arguments": ("command", "option:"),
}


class Tally:
    def __init__(self, plan: Plan, tasks: Tasks, report: Report) -> None:
        self._plan, self._tasks, self._report = plan, tasks, report
        self._began, self._before = time.time(), report.compile_seconds
        report.command = subject(plan.program.factors)

    def update(self, state: State, nearest: Nearest | None) -> None:
        """It looks at every file of the workspace, so call it beside the coordinator."""
        if self._tasks.is_open:
            with counting(self._report):
                self._update(state, nearest)

    def _update(self, state: State, nearest: Nearest | None) -> None:
        tasks, report = self._tasks, self._report
        program = (*tasks.programs.at_work, self._plan.program)[0]
        report.command = subject(program.factors)
        report.has_borrowed = bool(tasks.borrower.taken)
        seconds = state.activity.sealed_seconds + state.activity.seconds
        report.compile_seconds = round(self._before + seconds, 3)
        if state.activity.count and not self._plan.settings.proving:
            report.cause = self._cause(state, nearest)
        with contextlib.suppress(OSError, WarmstartError):
            report.saved_seconds = round(self._saved(state), 1) if state.has_passed_gate else 0.0

    def _cause(self, state: State, nearest: Nearest | None) -> str:
        restorer, lenders = self._tasks.restorer, [*self._tasks.borrower.taken.values()]
        if not state.verdict.has_compiled:
            return "exempt"
        if self._plan.settings.plain:
            return "plain"
        if restorer.resolver.passed_over:
            return "unusable snapshot"
        if state.alone_until == math.inf:
            return "did not wait"
        if restorer.has_hit:
            compiles = {*self._report.compiles}
            redone = self._tasks.programs.timesheet.reasons(compiles)
            return "never cached" if redone and redone.keys() == compiles else "new code"
        for near in lenders or filter(None, [nearest]):
            programs = near.manifest.programs.values() or [near.manifest.factors]
            if self._report.command in map(subject, programs):
                differences = [*near.differences]
                if any(each.may_suffice for each in lenders):
                    # Its code fits although the environment has moved, so the move is no cause.
                    differences = [e for e in differences if e.factor != "python-prefix"]
                return _cause_of(differences)
        return "store failed" if restorer.has_ever_failed else "first start"

    def _saved(self, state: State) -> float:
        """Others' compile time, by the share of their bytes that this run has read."""
        ledger = self._tasks.ledger
        contents, files = ledger.read(), ledger.workspace.files
        own_since = self._began if state.activity.count else math.inf
        sizes = files.usage.sizes(contents.guarded, older_than=own_since)
        unused = files.usage.unused(sizes)
        saved = 0.0
        for paths, seconds in (
            (
                sizes.keys() - contents.borrowed,
                contents.compile_seconds - state.activity.sealed_seconds,
            ),
            (sizes.keys() & contents.borrowed, contents.borrowed_seconds),
        ):
            total, used = (sum(sizes[path] for path in each) for each in (paths, paths - unused))
            saved += max(seconds, 0.0) * used / max(total, 1)
        return saved


def _cause_of(differences: list[Difference]) -> str:
    for cause, factors in _CAUSES.items():
        if any(each.factor.startswith(factors) for each in differences):
            return cause
    return "new code"
