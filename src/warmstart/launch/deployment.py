"""A run that is one member of a job. Ranks hang if they wait, or if only some of them are warm.

A member agrees on a build and restores its part before its command starts. No rank gets to the
gate before all have started and met, so there each sees every veto, and the same choice.
"""

import contextlib
import os
import threading
from collections.abc import Iterator

from blake3 import blake3
from msgspec.structs import replace

from warmstart.errors import WarmstartError, cause
from warmstart.launch.context import Context
from warmstart.launch.errands import Errands
from warmstart.launch.ledger import State
from warmstart.launch.part import Part
from warmstart.launch.publisher import Publisher
from warmstart.launch.restorer import Restorer
from warmstart.snapshot.builds import best_build
from warmstart.store.interface import StoreError
from warmstart.store.meeting import COMPILED, VETO, Choice, Meeting

# So that requests do not grow with the square of a job. Any other member without its part vetoes.
_MOST_CHECKED = 8


class Deployment:
    def __init__(self, context: Context) -> None:
        member, self._settings = context.plan.member, context.plan.settings
        self.context = context
        self._part = Part(context)
        self._meeting: Meeting | None = None
        self._choice = Choice(None, "")
        self._lock = threading.Lock()
        self._confirmed = self._is_apart = False
        self.store_failed = False
        self.is_up = False  # it has published, or passed up, its part as of readiness
        if member.rank is not None and not self._settings.plain:
            job = blake3(os.fsencode(f"{member.job} {member.size}")).hexdigest(16)
            key = context.workspace.key.digest
            self._meeting = Meeting(context.store, job, member.rank, member.span, key)

    def join(self) -> Context:
        """Returns the context to run in: another, if a different job is in this one's workspace."""
        if self.context.plan.member.rank is None:
            self.context.report.warn(
                "this node's rank is not known yet, so it shares nothing; "
                "put warmstart around each rank, or give --member"
            )
        with self._meeting_or_not():
            if meeting := self._meeting:
                self._meet(meeting)
        if not (self._settings.plain or self._follow()):
            self._stand_apart()
        self.context.report.tell("joined", f"{self._who} starts {self._temperature}")
        return self.context

    def confirm(self) -> None:
        """At the gate. A start that was cut short, or a late veto, may have changed the choice."""
        with self._lock, self._meeting_or_not():
            if self._confirmed or not self._meeting:
                return
            self._confirmed, before = True, self._part.build
            self._meeting.look()
            self._sit(self._meeting)
            if self._wanted != before and not self._is_apart:
                self._follow()
                self.context.report.warn(f"like the others, {self._who} starts {self._temperature}")

    def compiling(self) -> None:
        self.confirm()
        with self._lock, self._meeting_or_not():
            if self._meeting:
                self._meeting.mark(COMPILED)

    @property
    def has_compiled(self) -> bool:
        """Whether any member has, as far as the last publish saw."""
        return self._meeting is not None and COMPILED in self._meeting.marks

    def publish(self, state: State, *, final: bool, proven: bool) -> None:
        """If any member has compiled, all publish: once when they are up, and once at the end."""
        if not final and (self.is_up or not self.context.activity.ready.is_set()):
            return
        self.is_up = True
        if not (self._meeting and self._settings.publishes) or self._is_apart:
            if self._settings.proving:
                raise WarmstartError("this member could not take part in the job's build")
            return
        if not self._confirmed:  # it has never come to the gate, and may sit in an old start
            self._meeting.look()
            self._sit(self._meeting)
        self._meeting.read_marks()
        proven &= not self.has_compiled
        if not (self.has_compiled or (proven and not self._part.is_proven)):
            return
        (covered, keys), size = self._meeting.seated(), self.context.plan.member.size
        if covered != size:
            raise WarmstartError(
                f"{covered} of {size} ranks have met in the store; name their job with --member"
            )
        part = replace(state, build=f"{self._choice.fresh}-{int(final)}", proven=proven)
        Publisher(self.context, Restorer(self.context, Errands(self.context))).upload(part, keys)

    def leave(self) -> None:
        self._part.leave()

    @property
    def _who(self) -> str:
        return f"member {self.context.plan.member}"

    @property
    def _temperature(self) -> str:
        return "warm" if self.context.ledger.version else "cold"

    @property
    def _wanted(self) -> str | None:
        return None if self._meeting and VETO in self._meeting.marks else self._choice.warm

    def _choose(self) -> Choice:
        shelf, settings, warm = self.context.shelf, self._settings, None
        if not settings.force:
            among = None if settings.strict or settings.read_only else _MOST_CHECKED
            warm = best_build(shelf, prefer_proven=settings.strict, among=among)
        return Choice.make(warm, max((each.generation for each in shelf.list()), default=0) + 1)

    def _meet(self, meeting: Meeting) -> None:
        """A member that cannot write keeps its own choice, which is as a rule the others' too."""
        self._choice = self._choose()
        if self._settings.read_only:
            self._meeting = None
            return
        meeting.look()
        if not meeting.has_room:
            meeting.open_next(self._choice)
        self._sit(meeting)

    def _sit(self, meeting: Meeting) -> None:
        meeting.sit()
        self._choice = meeting.choice() or self._choice

    def _follow(self) -> bool:
        """Make the workspace hold the chosen build, or nothing. False if another job has it."""
        if self._wanted:
            with contextlib.suppress(StoreError, OSError):
                if self._part.take(self._wanted):
                    return True
            with self._meeting_or_not():
                if self._meeting:
                    self._meeting.mark(VETO)
        if self._settings.strict and (not self._choice.fresh or self.context.ledger.read().pulled):
            return True  # this host's copy may serve, since a miss is refused
        return self.context.plan.member.rank is not None and self._part.take(None)

    def _stand_apart(self) -> None:
        old, self._is_apart = self.context, True
        old.workspace.close()
        key = old.plan.key.plus("apart", os.urandom(8).hex())
        self.context = Context.open(replace(old.plan, key=key), old.store, old.report)

    @contextlib.contextmanager
    def _meeting_or_not(self) -> Iterator[None]:
        """A store that has failed once holds up this run no more."""
        try:
            yield
        except StoreError as error:
            self._meeting, self.store_failed = None, True
            self.context.report.warn(f"{cause(error)}; members may not agree on warm or cold")
