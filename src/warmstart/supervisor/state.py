"""The life of one run, as a state machine that does no I/O. docs/design.md has its diagram.

A compiler that waits is a request in `held`, whose reply has not been sent. After each event
`_advance` looks at the whole state afresh: it answers whom it can, and starts the next task. Tasks
that touch the workspace run one at a time, so they need no lock among themselves.
"""

import enum
import math
from typing import Literal

import msgspec
from msgspec.structs import replace

from warmstart.errors import WarmstartError
from warmstart.plan.settings import OnCompile
from warmstart.report.report import Compile
from warmstart.store import lease
from warmstart.store.lease import Claim
from warmstart.supervisor import events as e
from warmstart.supervisor.activity import Activity, summarise
from warmstart.supervisor.policy import Blind, Fatal, Finding, Gained, Policy, ProbeDue, Verdict
from warmstart.workspace.directory import ACTIVE, BUILDING, UNSEALED
from warmstart.workspace.ledger import Outcome

# A pause in compiling that counts as its end.
MOMENT = 2.0
# A pause that counts as readiness, if the command has no signal or has not given it.
LONG_QUIET = 60.0
# Each generation is a whole upload, so they come no faster; and no slower, if compiles never pause.
GENERATION_EVERY = 30.0
# With no compile to prompt it: how often to look for new files, and to retry a failed publish.
RESCAN_EVERY = 300.0
# The workspace is checked this often; at the gate and in a strict run, more often. A large one is
# checked seldom enough to take this share of a core.
CHECK_EVERY, CHECK_SOON, CHECK_SHARE = 10.0, 1.0, 0.02
# After this many builds that did not hold what a compiler wants, others are building other things.
MOST_WAITS = 3
# How long a run that is over waits for its turn to publish. `compile` must publish, so it outwaits
# a dead publisher's lease, or a live one's upload.
EXIT_PATIENCE, PROVING_PATIENCE, EXIT_PAUSE = 5.0, 120.0, 0.2
_REMIND_EVERY = 60.0
_LONG_AGO = -math.inf


class Phase(enum.Enum):
    OPENING = enum.auto()  # the command has not started
    STARTING = enum.auto()  # its compilers may be made to wait for another run's
    SERVING = enum.auto()  # it is ready, and never waits for a build
    ENDING = enum.auto()  # it has ended: the last seal and publish
    LEAVING = enum.auto()  # what the run holds is released
    ENDED = enum.auto()


class Role(enum.Enum):
    READER = enum.auto()
    WAITER = enum.auto()  # a compiler has missed, and another run is building
    BUILDER = enum.auto()  # one has missed and was let through. All do, until the next seal


class Wait(msgspec.Struct, frozen=True):
    since: float
    builder: str
    told_at: float
    look_at: float


class State(msgspec.Struct):
    policy: Policy
    phase: Phase = Phase.OPENING
    role: Role = Role.READER
    verdict: Verdict = Verdict()
    activity: Activity = Activity()
    running: tuple[e.Task, ...] = ()
    next: e.Task | None = None  # what follows from the last task
    held: tuple[tuple[e.Request, float], ...] = ()  # each with when it came
    wake_at: float = 0.0

    # The workspace.
    version: str = ""
    restored: Outcome | None = None  # by the first restore; NEVER if there was no snapshot
    has_looked: bool = False  # a compiler has passed the gate
    is_flagged: bool = False  # as BUILDING
    checked_from: float = _LONG_AGO  # when the last check began
    check_took: float = 0.0
    blind_since: float = math.inf  # checks have been failing
    beat_at: float = _LONG_AGO

    # The election.
    wait: Wait | None = None
    waited: float = 0.0
    alone_until: float = _LONG_AGO  # it waits for no one, as no one could wait for it
    may_hold: bool = False  # the lease, or the host's turn
    owes_waiters: bool = False  # it was elected, and has handed nothing over yet
    told_job: int = 0  # 1: confirmed; 2: and told of a compile

    # Publishing.
    sealed_at: float = _LONG_AGO
    published_at: float = _LONG_AGO
    retry_at: float = _LONG_AGO
    told: int = 0  # how many compiles have been put in a line
    has_part: bool = False  # as a member, it has published since it was ready
    keeps_work: bool = True  # False if the command failed before it was ready
    give_up_at: float = math.inf  # on the wait before the start, or after the end
    unpublished: str = ""  # why the last try published nothing


def step(state: State, event: e.Event, now: float) -> tuple[State, list[e.Action]]:
    change = _Change(replace(state, wake_at=math.inf), now)
    change.take(event)
    change.advance()
    return change.state, change.actions


class _Change:
    def __init__(self, state: State, now: float) -> None:
        self.state, self.now = state, now
        self.actions: list[e.Action] = []
        self._policy, self._settings = state.policy, state.policy.settings

    # What each event means.

    def take(self, event: e.Event) -> None:
        s = self.state
        match event:
            case e.Done() | e.Failed():
                s.running = tuple(task for task in s.running if task is not event.task)
                self._done(event) if isinstance(event, e.Done) else self._failed(event)
            case e.Request():
                s.held += ((event, self.now),)
            case e.Closed(id):
                s.held = tuple(each for each in s.held if each[0].id != id)
                if id in s.activity.open:
                    self._flag_work(s.activity.open[id])
                    s.activity = s.activity.closed(id, self.now)
            case e.Ready():
                self._become_ready()
            case e.Exited(succeeded):
                if succeeded:
                    self._judge(ProbeDue())
                s.keeps_work = succeeded or (
                    s.phase is Phase.SERVING and not self._settings.proving
                )
                must_publish = self._settings.proving and s.keeps_work
                s.give_up_at = self.now + (PROVING_PATIENCE if must_publish else EXIT_PATIENCE)
                s.phase, s.retry_at = Phase.ENDING, _LONG_AGO
            case Finding():
                self._judge(event)

    def _done(self, done: e.Done) -> None:
        s, task = self.state, done.task
        s.version = s.version if done.version is None else done.version
        if (
            isinstance(task, e.Restore)
            and done.outcome is Outcome.LATER
            and s.phase is Phase.OPENING
            and self.now < s.give_up_at
        ):
            s.retry_at = self.now + CHECK_SOON  # a strict run outwaits a builder on its host
            return
        for finding in done.findings:
            self._judge(finding)
        match task:
            case e.Open():
                s.give_up_at, s.checked_from = self.now + self._settings.wait, self.now
                if not self._settings.strict:
                    self._start_command()
            case e.Restore():
                s.restored, s.checked_from = done.outcome, self.now
                if s.phase is Phase.OPENING:
                    s.retry_at = _LONG_AGO
                    self._start_command()
            case e.Check():
                s.check_took, s.blind_since = done.pause, math.inf
                if task.then_seal:
                    self._seal()
            case e.Contend():
                self._contended(task, done)
            case e.Seal():
                self._sealed(task, done)
            case e.Publish() if done.outcome is Outcome.LATER:
                self._retry()
            case e.Publish():
                s.owes_waiters, s.has_part = False, s.phase is not Phase.STARTING
                self._settle(task.is_final)
            case e.AskReady() if done.outcome is Outcome.DONE:
                self._become_ready()
            case e.AskReady():
                self._refuse_held()

    def _failed(self, failed: e.Failed) -> None:
        """Whatever it was, the command goes on, and no one is left waiting for this run."""
        s, task = self.state, failed.task
        if s.phase is Phase.OPENING:
            self._judge(Fatal(WarmstartError(failed.reason)))
            self._start_command()
            return
        is_publishing = isinstance(task, e.Seal | e.Publish)
        if not failed.is_told and not (
            isinstance(task, e.Check) and self._policy.refuses(s.verdict)
        ):
            self._warn(
                f"not published: {failed.reason}" if isinstance(task, e.Publish) else failed.reason
            )
        match task:
            case e.Restore():
                s.restored = Outcome.NEVER
            case e.Contend():
                s.alone_until = self.now + RESCAN_EVERY
                self._become(Role.BUILDER)
            case e.AskReady():
                self._refuse_held()
            case e.Check():
                s.blind_since, is_publishing = min(s.blind_since, self.now), task.then_seal
                is_last = is_publishing and s.phase is Phase.ENDING
                if self._settings.must_see_all and (
                    is_last or self.now >= s.blind_since + GENERATION_EVERY
                ):
                    self._judge(Blind(failed.reason))
        if is_publishing:
            self._give_up(
                failed.reason, is_final=s.phase is Phase.ENDING and getattr(task, "is_final", True)
            )

    def _judge(self, finding: Finding) -> None:
        s = self.state
        if isinstance(finding, Gained):
            self._record(finding.compile)
        before, (s.verdict, warning) = s.verdict, self._policy.judge(s.verdict, finding)
        if warning:
            self._warn(warning)
        if before.vouches and not s.verdict.vouches:
            self.actions.append(e.Flag(UNSEALED))
        if s.verdict.failure and not before.failure and s.phase in (Phase.STARTING, Phase.SERVING):
            self.actions.append(e.Kill(s.verdict.failure))

    def _start_command(self) -> None:
        s = self.state
        s.phase = Phase.ENDED if s.verdict.failure else Phase.STARTING
        self.actions += [] if s.verdict.failure else [e.Start(s.verdict.uses_digests)]

    def _become_ready(self) -> None:
        s = self.state
        if s.phase is Phase.STARTING:
            self._judge(ProbeDue())
            s.phase, s.verdict = Phase.SERVING, replace(s.verdict, is_ready=True)
            self.actions += [e.Say(moment="ready"), e.WriteReport()]

    # What the state calls for.

    def advance(self) -> None:
        s = self.state
        if s.phase is Phase.OPENING:
            if not s.running and self._is_due(s.retry_at):
                self._run(e.Open() if s.give_up_at == math.inf else e.Restore())
            return
        if (
            s.phase is Phase.STARTING
            and not self._policy.is_server
            and self._is_due(s.activity.quiet_since + LONG_QUIET)
        ):
            s.phase = Phase.SERVING  # it may be, and then must not wait for a lease
        need = self._answer_held()
        if s.role is Role.WAITER and not (need or self._is_running(e.Contend)):
            self._become(Role.READER)
        is_building = s.role is Role.BUILDER or s.activity.is_compiling
        if s.is_flagged != (is_building := is_building and s.phase is Phase.STARTING):
            s.is_flagged = is_building
            self.actions.append(e.Flag(BUILDING, is_building))
        if s.phase is not Phase.ENDED and (task := self._next_task(need)):
            self._run(task)
        if s.phase is not Phase.ENDED and self._is_due(s.beat_at):
            s.beat_at = self.now + lease.RENEW_EVERY
            s.wake_at = min(s.wake_at, s.beat_at)
            self.actions += [e.Beat(), *[e.Flag(ACTIVE)] * bool(s.activity.open)]
            if (
                s.may_hold
                and s.role is not Role.WAITER
                and not self._is_running(e.Renew, e.Release)
            ):
                self._run(e.Renew())

    def _next_task(self, need: e.Task | None) -> e.Task | None:
        s = self.state
        if isinstance(need, e.AskReady):
            return None if self._is_running(e.AskReady) else need
        # A brief command does not wait for a slow store, unless it has something for it.
        is_leaving_restore = s.phase in (Phase.ENDING, Phase.LEAVING) and not (
            self._settings.proving or isinstance(s.next, e.Publish)
        )
        if self._current and not (is_leaving_restore and isinstance(self._current, e.Restore)):
            return None
        if s.next:
            task, s.next = s.next, None
            return task
        if s.may_hold and (s.role is Role.READER or s.phase is Phase.LEAVING):
            return (
                None
                if self._is_running(e.Renew)
                else e.Release(s.owes_waiters and self._may_publish)
            )
        if s.phase is Phase.LEAVING:
            s.phase = Phase.ENDED
            return None
        if s.phase is Phase.ENDING:
            is_over = not s.activity.is_compiling or self._is_due(s.give_up_at)
            is_due = is_over and self._is_due(s.retry_at)
            return e.Check(s.activity, False, True, then_seal=True) if is_due else None
        if s.restored is None:
            return e.Restore()
        if need:
            is_early = (
                isinstance(need, e.Contend)
                and need.may_wait
                and s.wait
                and not self._is_due(s.wait.look_at)
            )
            return None if is_early else need
        if self._is_due(self._seal_at()):
            return e.Check(s.activity, seeks_evidence=True, then_seal=True)
        refuses = self._policy.refuses(s.verdict)
        if self._is_due(self._check_at(CHECK_SOON if refuses else CHECK_EVERY)):
            return e.Check(s.activity, seeks_evidence=refuses)
        return None

    def _run(self, task: e.Task) -> None:
        s = self.state
        s.running += (task,)
        self.actions.append(task)
        match task:
            case e.Check():
                s.checked_from = self.now
            case e.Contend(may_wait=True) | e.Publish():
                s.may_hold = True
            case e.Release():
                s.may_hold = s.owes_waiters = False
            case e.Confirm(has_compiled):
                s.told_job = 1 + has_compiled

    # The gate.

    def _answer_held(self) -> e.Task | None:
        """Returns what the first of the rest is waiting for."""
        s, needs = self.state, []
        for request, since in s.held:
            need = (
                None
                if s.phase in (Phase.ENDING, Phase.LEAVING, Phase.ENDED)
                else self._need(request, since)
            )
            if need is None:
                s.held = tuple(each for each in s.held if each[0] is not request)
                self._answer(request)
            elif need is not True:
                needs.append(need)
        return min(needs, key=lambda task: isinstance(task, e.Contend), default=None)

    def _need(self, request: e.Request, since: float) -> e.Task | Literal[True] | None:
        """None if it may be answered now, and True if it waits for what is already under way."""
        s, policy, current = self.state, self._policy, self._current
        refuses = policy.refuses(s.verdict)
        # A server's requests never wait for an upload, or for a repair that others have asked for.
        may_hold = (
            refuses
            or not current
            or isinstance(current, e.Confirm | e.Check)
            or (s.phase is Phase.STARTING and s.role is not Role.BUILDER)
        )
        if s.verdict.failure and policy.owns_command:
            return True  # the command is gone before it can react
        if request.kind in ("write", "note"):
            return None
        if compile := request.compile:
            if policy.is_exempt(compile):
                return None
            if (
                refuses
                and self._settings.on_compile is OnCompile.ERROR_UNTIL_READY
                and not s.verdict.failure
            ):
                return e.AskReady()
            if refuses:
                self._refuse_held()
                return True if policy.owns_command else None
            return self._confirm(2) if policy.is_member and may_hold else None
        if s.restored is None:
            return True
        if request.kind not in ("gate", "miss"):
            return None
        if policy.is_member and may_hold and (need := self._confirm(1)):
            return need
        # A miss that a cleaner has caused would end a strict run, so that one always checks first.
        is_stale = (
            since > s.checked_from
            if refuses and request.kind == "miss"
            else since >= self._check_at(CHECK_SOON)
        )
        if is_stale and may_hold:
            return e.Check(s.activity)
        if isinstance(current, e.Check | e.Contend) and (
            isinstance(current, e.Check) or request.kind == "miss" or not s.version
        ):
            return True  # it may change the cache
        is_missing = request.version == s.version  # at the gate, that is an empty cache
        if (
            not is_missing
            or s.phase is not Phase.STARTING
            or s.role is Role.BUILDER
            or s.activity.is_compiling
        ):
            return None
        takes_part = not (self._settings.strict or self._settings.force or policy.is_member)
        return e.Contend(
            s.version, takes_part and request.attempt < MOST_WAITS and self.now >= s.alone_until
        )

    def _confirm(self, level: int) -> e.Task | Literal[True] | None:
        if self.state.told_job < level:
            return e.Confirm(has_compiled=level == 2)
        return True if self._is_running(e.Confirm) else None

    def _answer(self, request: e.Request) -> None:
        s, compile = self.state, request.compile
        answer: str | bool | None = s.version if request.kind in ("gate", "miss") else None
        if s.phase not in (Phase.STARTING, Phase.SERVING):
            answer = None  # as if there were no supervisor
        elif request.kind == "standby":  # in a herd they would slow the builder
            answer = bool(s.version) and not self._settings.no_standby
        elif compile and self._policy.refuses(s.verdict) and not self._policy.is_exempt(compile):
            answer = False
        elif request.kind in ("gate", "write", "compile"):
            if compile:
                self._begin_compile(compile)
            if request.kind == "gate" and not s.has_looked:
                s.has_looked = True
                self.actions.append(e.Say(moment="passed the gate"))
            answer = answer if request.kind == "gate" else True
            s.activity = s.activity.opened(request.id, request.kind, self.now)
            self._flag_work(request.kind)
        self.actions.append(e.Reply(request.id, answer))

    def _begin_compile(self, compile: Compile) -> None:
        s, is_exempt = self.state, self._policy.is_exempt(compile)
        if not is_exempt and self._settings.on_compile is not OnCompile.ALLOW:
            self._warn(f"warning: compiling {compile}")
        if not s.activity.is_compiling:
            self.actions.append(e.Say(moment=f"compiling {compile}"))
        self._record(compile)
        unexempt = s.activity.has_seen_unexempt or not is_exempt
        s.activity = replace(s.activity, has_seen=True, has_seen_unexempt=unexempt)
        s.verdict = replace(s.verdict, has_compiled=s.verdict.has_compiled or not is_exempt)

    def _refuse_held(self) -> None:
        s = self.state
        for request, _ in s.held if self._policy.refuses(s.verdict) else ():
            if request.compile and not self._policy.is_exempt(request.compile):
                compile = replace(request.compile, after_ready=s.verdict.is_ready)
                self._judge(Fatal(self._policy.refusal(compile)))

    def _contended(self, task: e.Contend, done: e.Done) -> None:
        s, wait = self.state, self.state.wait
        if s.version != task.version or not s.held:
            s.is_flagged |= done.claim is not Claim.BUSY  # so that it is taken down
            self._become(Role.READER)
            return
        if done.claim is not Claim.BUSY:
            self._become(Role.BUILDER)
            s.owes_waiters = s.is_flagged = True  # the task has set the flag
            return
        since = wait.since if wait else self.now
        left = self._settings.wait - s.waited - (self.now - since)
        if left <= 0:
            again = "any longer " if wait else ""
            self.actions.append(e.Say(f"not waiting {again}for {done.builder}; compiling here"))
            s.alone_until = math.inf
            return
        told_at = wait.told_at if wait and wait.builder == done.builder else _LONG_AGO
        if self.now >= told_at + _REMIND_EVERY:
            so_far = (
                f"{self.now - since:.0f} s so far" if wait else f"at most {self._settings.wait:g} s"
            )
            line, told_at = f"waiting for {done.builder}, which is compiling ({so_far})", self.now
            self.actions.append(e.Say(line, "waiting"))
        s.role, s.wait = (
            Role.WAITER,
            Wait(since, done.builder, told_at, self.now + min(done.pause, left)),
        )

    def _become(self, role: Role) -> None:
        s = self.state
        if s.wait:
            s.waited += (waited := self.now - s.wait.since)
            self.actions.append(e.Say(f"waited {waited:.1f} s", "waited"))
        s.role, s.wait = role, None

    # Sealing and publishing.

    @property
    def _is_early(self) -> bool:
        """Whether a server that is not up yet may well compile more."""
        s = self.state
        is_starting = self._policy.is_server and s.phase is Phase.STARTING
        return is_starting and not self._is_due(s.activity.quiet_since + LONG_QUIET)

    @property
    def _may_publish(self) -> bool:
        return self._settings.publishes and self.state.keeps_work and not self.state.verdict.failure

    def _seal_at(self) -> float:
        s, activity = self.state, self.state.activity
        # Before the gate, a seal would begin a build that no other host's can join.
        if (
            activity.open
            or s.held
            or s.verdict.failure
            or not (s.has_looked or activity.count or s.verdict.is_ready)
        ):
            return math.inf
        pause = min(activity.quiet_since + MOMENT, activity.unsealed_since + GENERATION_EVERY)
        rested = max(pause, s.published_at + GENERATION_EVERY)
        soon = self.now if s.phase is Phase.SERVING else pause
        if self._is_early:  # its followers can load a graph while it warms up
            has_more = s.role is Role.BUILDER and activity.unsealed and not self._settings.proving
            at = rested if has_more else math.inf
        elif s.role is Role.BUILDER or (
            self._policy.is_member and s.phase is Phase.SERVING and not s.has_part
        ):
            at = soon
        else:
            at = rested if activity.unsealed else max(soon, s.sealed_at + RESCAN_EVERY)
        return max(at, s.retry_at)

    def _seal(self) -> None:
        s, is_final = self.state, self.state.phase is Phase.ENDING
        if untold := s.activity.unsealed[len(s.activity.unsealed) - (s.activity.count - s.told) :]:
            how = " in spite of the snapshot:" if s.restored is Outcome.DONE else ""
            how = " after it was ready:" if untold[0].after_ready else how
            self.actions.append(e.Say(f"compiled{how} {summarise(untold)}"))
        s.told, s.unpublished = s.activity.count, ""
        proven = is_final and self._settings.proving and self._may_publish
        s.next = e.Seal(s.activity, s.verdict, is_final, proven and not s.verdict.has_compiled)

    def _sealed(self, task: e.Seal, done: e.Done) -> None:
        s, quiet_since = self.state, self.state.activity.quiet_since
        if done.outcome is Outcome.LATER:
            if (
                self.now >= quiet_since + LONG_QUIET
            ):  # a neighbour that may be stopped is in the way
                self._become(Role.READER)
            self._retry()
            return
        s.activity = s.activity.sealed(task.activity, self.now)
        if done.outcome is Outcome.NEVER:
            if self._may_publish and task.activity.unsealed:
                self._warn("not published: a compile on this host was killed")
            self._give_up("a compile on this host was killed", is_final=task.is_final)
            return
        may_go_on = s.phase is Phase.STARTING and (
            self._is_early or self.now < quiet_since + MOMENT
        )
        is_builder = s.role is Role.BUILDER
        if is_builder and not may_go_on:
            self._become(Role.READER)
        if may_go_on or (done.owes and not is_builder):
            s.published_at = self.now
        if self._policy.is_member:
            is_due = task.is_final or (s.phase is Phase.SERVING and not s.has_part)
        else:
            is_due = done.owes
        if is_due and self._may_publish:
            s.next = e.Publish(task.is_final, task.proven, s.activity.has_seen_unexempt)
        else:
            s.has_part = s.phase is Phase.SERVING
            self._settle(task.is_final)

    def _retry(self) -> None:
        s, is_ending = self.state, self.state.phase is Phase.ENDING
        s.sealed_at, s.retry_at = _LONG_AGO, self.now + (EXIT_PAUSE if is_ending else MOMENT)
        if is_ending and (
            self.now >= s.give_up_at or not (s.activity.count or self._settings.proving)
        ):
            self._give_up("another run is publishing this key", is_final=True)

    def _give_up(self, reason: str, *, is_final: bool) -> None:
        s = self.state
        s.unpublished, s.has_part = reason, s.phase is not Phase.STARTING
        s.alone_until = max(s.alone_until, self.now + RESCAN_EVERY)
        self._become(Role.READER)
        self._settle(is_final)
        s.retry_at = _LONG_AGO if s.phase is Phase.ENDING else self.now + GENERATION_EVERY

    def _settle(self, is_final: bool) -> None:
        s = self.state
        s.sealed_at = self.now
        if is_final:
            s.phase = Phase.LEAVING
        elif s.phase is not Phase.ENDING:
            self.actions.append(e.WriteReport())

    # Small things.

    @property
    def _current(self) -> e.Task | None:
        """The task that has the workspace."""
        running = reversed(self.state.running)
        return next((task for task in running if not isinstance(task, e.Renew | e.AskReady)), None)

    def _is_running(self, *kinds: type) -> bool:
        return any(isinstance(task, kinds) for task in self.state.running)

    def _is_due(self, at: float) -> bool:
        """If not, the coordinator is to wake it then."""
        if at > self.now:
            self.state.wake_at = min(self.state.wake_at, at)
        return at <= self.now

    def _check_at(self, every: float) -> float:
        return self.state.checked_from + max(every, min(self.state.check_took, 1.0) / CHECK_SHARE)

    def _record(self, compile: Compile) -> None:
        compile = replace(compile, after_ready=self.state.verdict.is_ready)
        self.state.activity = self.state.activity.compiled(compile, self.now)
        self.actions.append(e.Record(compile))

    def _flag_work(self, kind: str) -> None:
        """At its end too, since a neighbour's seal may have taken the flag down as it began."""
        self.actions += [e.Flag(ACTIVE), *[e.Flag(UNSEALED)] * (kind == "compile")]

    def _warn(self, line: str) -> None:
        self.actions.append(e.Say(line, is_warning=True))
