"""The programs of a command, as they introduce themselves. A launcher may start any, or several."""

import json
import os

import msgspec

from warmstart.identity.fit import Lookup, Program
from warmstart.plan.plan import Introduction, Plan


class Programs:
    """Each is known by the id of its introduction. 0 is the command itself."""

    def __init__(self, plan: Plan) -> None:
        self._outer = self._torchrun = plan
        self.introductions: dict[int, str] = {}
        self._plans = {} if plan.is_launcher else {0: plan}
        self._at_work: set[int] = set()
        self.server = plan if plan.health else None
        self.member = plan if plan.member.has_peers else None
        self.secrets = plan.secrets

    def meet(self, id: int) -> Plan:
        # Through json, which unlike msgspec carries the surrogates of a non-UTF-8 path.
        told = msgspec.convert(json.loads(self.introductions.pop(id)), Introduction)
        plan = (self._torchrun if "GROUP_RANK" in told.environ else self._outer).inside(told)
        self._torchrun = plan if plan.member.rank is None else self._torchrun
        self._plans = {**self._plans, id: plan}
        self.server = self.server or (plan if plan.health else None)
        self.secrets = {**self.secrets, **plan.secrets}
        return plan

    @property
    def introduced(self) -> list[Plan]:
        return [plan for id, plan in self._plans.items() if id]

    @property
    def lacks_rank(self) -> bool:
        return self.member is not None and self.member.member.rank is None

    def is_launching(self, id: int) -> bool:
        """Whether it is a torchrun whose processes must introduce themselves, with their rank."""
        return id in self._plans and self._plans[id].member.rank is None

    def note_work(self, id: int) -> None:
        if id not in self._at_work:
            self._at_work = self._at_work | {id}

    @property
    def at_work(self) -> tuple[Program, ...]:
        """Those whose compilers have come to the gate; or else all, as some have no hook."""
        plans = self._plans
        ids = self._at_work or plans.keys() - {0} or plans.keys()
        unknown = Program({"program": "unknown"})  # so that its folders fit no one
        return tuple(plans[id].program if id in plans else unknown for id in sorted(ids))

    def lookup(self, id: int, path: str, cache: str) -> Lookup | None:
        for root in (cache, os.path.realpath(cache)) if path and id in self._plans else ():
            if path.startswith(f"{root}/"):
                return self._plans[id].program.lookup(path[len(root) + 1 :])
        return None
