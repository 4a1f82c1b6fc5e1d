"""The programs of a command, as they introduce themselves. A launcher may start any, or several."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from warmstart.engines.members import deals_ranks, number
from warmstart.identity.fit import Lookup, Program
from warmstart.identity.programs import as_typed
from warmstart.plan.plan import Introduction, Plan
from warmstart.probe.variables import DEALER
from warmstart.report.report import Compile
from warmstart.supervisor.channel import Message
from warmstart.supervisor.events import Request
from warmstart.supervisor.timesheet import Timesheet


class Programs:
    """Each is known by the id of its introduction. 0 is the command itself."""

    def __init__(self, plan: Plan, warn: Callable[[str], None]) -> None:
        self._outer = self._torchrun = plan
        self._warn, self._ranks = warn, frozenset[int]()  # the processes that have formed a group
        self._dealers, self._dealt_by = frozenset[int](), dict[int, Plan]()
        self.introductions: dict[int, str] = {}
        self.environs: dict[int, Mapping[str, str]] = {}  # as each has told its own
        self._plans = {} if plan.is_launcher else {0: plan}
        self._at_work: frozenset[int] = frozenset()
        self.server = plan if plan.health else None
        self.member = plan if plan.member.has_peers else None
        self.secrets = plan.secrets
        self.timesheet = Timesheet()

    def request(self, id: int, message: Message, cache: Path) -> Request:
        """What the state machine needs to know of a message that waits for its reply."""
        kind, compile, lookup = message.event, None, None
        if kind == "program":
            self.introductions[id] = message.value
        elif kind in ("gate", "compile"):
            self._at_work |= {message.program}
            self._check_group(message)
            compile = Compile(message.compiler, message.what) if kind == "compile" else None
        elif kind == "miss" and not self.member:
            lookup = self._lookup(message.program, message.what, str(cache))
        request = Request(id, kind, message.version or "", message.attempt, compile, lookup)
        if compile and message.key:
            self.timesheet.begin(id, compile, message.key)
        return replace(request, pid=message.pid, ranks=message.ranks, uncached=message.key)

    def welcome(self, id: int, changes: Mapping[str, str]) -> dict[str, object]:
        """The reply to an introduction. A launcher's ranks make their own, to tell their place."""
        del self.introductions[id]
        plan = self._plans.get(id)
        is_inherited = plan is None or plan.member.rank is not None
        if id in self._dealers:
            changes, is_inherited = {**changes, DEALER: str(id)}, False
        suffixes = plan.program.suffixes if plan else None
        return {"program": id, "set": changes, "suffixes": suffixes, "is_inherited": is_inherited}

    def meet(self, id: int) -> Plan:
        # Through json, which unlike msgspec carries the surrogates of a non-UTF-8 path.
        told = msgspec.convert(json.loads(self.introductions[id]), Introduction)
        outer, shows_job = self._outer, self._outer.member_by(told).has_peers
        if told.group:
            self._ranks |= {told.group.pid}
            if not shows_job:
                return next(reversed(self._plans.values()), outer)
        if outer.is_launcher and not self.member and deals_ranks(as_typed(told.argv or ["python"])):
            self._dealers |= {id}
        dealer = self._plans.get(number(told.environ.get(DEALER), -1))
        if dealer and dealer.has_python_of(told):
            self._dealt_by[id] = dealer
            if not shows_job:
                self.stay_alone(id)
                return dealer
        plan = (self._torchrun if "GROUP_RANK" in told.environ else outer).inside(told)
        self._torchrun = plan if plan.member.rank is None else self._torchrun
        self._plans = {**self._plans, id: plan}
        self.environs = {**self.environs, id: told.environ}
        if plan.command.health and self.server in (None, self._outer):
            self.server = plan
        self.secrets = {**self.secrets, **plan.secrets}
        return plan

    def stay_alone(self, id: int) -> None:
        """A rank that joins no job is a part of its launcher's program, as any child is."""
        if id in self._dealt_by:
            self._plans = {**self._plans, id: self._dealt_by[id]}

    @property
    def with_environs(self) -> list[tuple[Plan, Mapping[str, str]]]:
        return [(self._plans[id], environ) for id, environ in self.environs.items()]

    @property
    def introduced(self) -> list[Plan]:
        return [plan for id, plan in self._plans.items() if id]

    @property
    def lacks_rank(self) -> bool:
        return self.member is not None and self.member.member.rank is None

    @property
    def at_work(self) -> tuple[Program, ...]:
        """Those whose compilers have come to the gate; or else all, as some have no hook."""
        plans = self._plans
        ids = self._at_work or plans.keys() - {0} or plans.keys()
        return tuple(plans[id].program for id in sorted(ids) if id in plans)

    def _check_group(self, message: Message) -> None:
        """By the time that one rank compiles, all of this run's have formed their group."""
        settings, here = self._outer.settings, len(self._ranks)
        is_alone = not (self.member or settings.member or settings.strict)
        if is_alone and message.pid in self._ranks and here < message.ranks:
            self._warn(
                f"this run has {here} of a group's {message.ranks} ranks, but is no member of a "
                "job, so they may wait for each other; give each run --member JOB:RANK/SIZE"
            )

    def _lookup(self, id: int, path: str, cache: str) -> Lookup | None:
        for root in (cache, os.path.realpath(cache)) if path and id in self._plans else ():
            if path.startswith(f"{root}/"):
                return self._plans[id].program.lookup(path[len(root) + 1 :])
        return None
