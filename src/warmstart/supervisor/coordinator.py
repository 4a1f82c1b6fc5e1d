"""Owns a run's state. It gives each event to `step`, and carries out the actions that come of it.

What needs real processes, threads and sockets is left to a subclass: `live.py`, or the simulator's.
"""

import abc
import contextlib
from collections.abc import Callable, Iterator

from warmstart.console import say
from warmstart.errors import WarmstartError
from warmstart.probe.supervisor import without_addresses
from warmstart.report.report import Compile, Report
from warmstart.supervisor import events as e
from warmstart.supervisor.activity import summarise
from warmstart.supervisor.policy import Policy
from warmstart.supervisor.state import State
from warmstart.supervisor.step import step
from warmstart.supervisor.tasks import Tasks


class Coordinator(abc.ABC):
    def __init__(
        self, policy: Policy, tasks: Tasks, report: Report, clock: Callable[[], float]
    ) -> None:
        self.state, self.tasks, self.report, self._clock = State(policy), tasks, report, clock
        self._published = len(report.published)  # as of the last line

    def take(self, event: e.Event) -> None:
        """Always on the same thread."""
        before = self.state
        self.state, actions = step(before, event, self._clock())
        self._decided(before, event, actions)
        for action in actions:
            self._perform(action)

    def _perform(self, action: e.Action) -> None:
        match action:
            case e.Reply(id, answer):
                self.tasks.ledger.in_use |= self.state.has_passed_gate
                self._reply(id, answer)
            case e.Flag(name, is_set):
                with contextlib.suppress(OSError):  # the next check finds out why
                    self.tasks.ledger.workspace.flag(name, is_set)
            case e.Beat():
                with contextlib.suppress(OSError):
                    self._beat()
            case e.Say(line, moment, is_warning):
                if moment:
                    self.report.note(moment)
                if line:
                    (self.report.warn if is_warning else say)(line)
            case e.SumUp(work, despite_snapshot):
                self._sum_up((*work, *self._account_for(despite_snapshot)))
            case e.Record(compile):
                self.report.compiles.append(compile)
            case e.WriteReport() | e.ExplainMiss():
                self._inform(action)
            case e.StartCommand():
                self._start_command()
            case e.Kill(failure):
                self._kill_command(failure)
            case _:
                self._start_task(action)

    def _account_for(self, compiles: tuple[Compile, ...]) -> Iterator[str]:
        """Tells what the snapshot lacked from what none can hold."""
        reasons = self.tasks.programs.timesheet.reasons(compiles)
        if new := [each for each in compiles if each not in reasons]:
            yield f"compiled in spite of the snapshot: {summarise(new)}"
        if reasons:
            first, *others = dict.fromkeys(reasons.values())
            since = f"{first}, among other causes" if others else first
            yield f"every start redoes {without_addresses(summarise([*reasons]))}, since {since}"

    def _sum_up(self, work: tuple[str, ...]) -> None:
        if new := self.report.published[self._published :]:
            self._published += len(new)
            work = *work, f"published {new[-1]}"
        if work:
            say("; ".join(work))

    def _beat(self) -> None:
        self.tasks.ledger.workspace.beat()

    @abc.abstractmethod
    def _decided(self, before: State, event: e.Event, actions: list[e.Action]) -> None:
        """Called before those actions are carried out."""

    @abc.abstractmethod
    def _reply(self, id: int, answer: str | bool | None) -> None: ...

    @abc.abstractmethod
    def _inform(self, action: e.WriteReport | e.ExplainMiss) -> None:
        """Nothing in the run depends on these."""

    @abc.abstractmethod
    def _start_command(self) -> None: ...

    @abc.abstractmethod
    def _kill_command(self, failure: WarmstartError) -> None: ...

    @abc.abstractmethod
    def _start_task(self, task: e.Task) -> None:
        """It has `tasks` perform it, and later gives the result to `take`."""
