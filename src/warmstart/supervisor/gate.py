"""When a compiler's request is answered. One that waits is a reply not yet sent."""

import math
from typing import Literal

from msgspec.structs import replace

from warmstart.identity.fit import Lookup
from warmstart.plan.settings import OnCompile
from warmstart.probe.supervisor import MOST_WAITS
from warmstart.report.report import Compile
from warmstart.store.lease import Claim
from warmstart.supervisor import events as e
from warmstart.supervisor.policy import Fatal
from warmstart.supervisor.state import LONG_AGO, Change, Phase, Role, State, Wait
from warmstart.workspace.directory import ACTIVE, UNSEALED

# A large workspace is checked seldom enough to take this share of a core.
_CHECK_SHARE = 0.02
# Seconds that some ranks wait while the others go on. Those may be in a collective, for which
# NCCL allows 600, and the compile has yet to come.
_LONE_WAIT = 120.0
_REMIND_EVERY = 60.0

# What a request waits for: a task, something that is under way, or nothing.
Need = e.Task | Literal[True] | None


def check_at(state: State, every: float = 0.0) -> float:
    return state.checked_at + max(every, min(state.check_took, 1.0) / _CHECK_SHARE)


def answer_held(c: Change) -> e.Task | None:
    """Answer all that can be. Returns the task that the rest need first."""
    needs = []
    for request, since in c.state.held:
        need = _need(c, request, since) if c.state.phase < Phase.ENDING else None
        if need is None:
            c.state.held = tuple(each for each in c.state.held if each[0] is not request)
            c.do(e.Reply(request.id, _answer(c, request)))
        elif need is not True:
            needs.append(need)
    first = min(
        needs, key=lambda t: 1 + t.may_wait if isinstance(t, e.Contend) else 0, default=None
    )
    # A check must know of the compiles that have only just been let through.
    return e.Check(c.state.activity) if isinstance(first, e.Check) else first


def closed(c: Change, id: int) -> None:
    s = c.state
    s.held = tuple(each for each in s.held if each[0].id != id)
    if id in s.activity.open:
        _flag(c, s.activity.open[id])  # again, since a seal may have taken it down as it began
        s.activity = s.activity.closed(id, c.now)


def refuse_held(c: Change) -> None:
    for request, _ in c.state.held:
        if request.compile and c.refuses and not _is_allowed(c, request):
            compile = replace(request.compile, after_ready=c.state.verdict.is_ready)
            c.judge(Fatal(c.policy.refusal(compile, c.state.verdict.near)))


def sought(c: Change, lookup: Lookup | None) -> None:
    """No other key has it, so those who have missed it may go on."""
    c.state.held = tuple(
        (replace(request, is_sought=True) if request.lookup == lookup else request, since)
        for request, since in c.state.held
    )


def contended(c: Change, task: e.Contend, done: e.Done) -> None:
    s, wait = c.state, c.state.wait
    s.is_flagged |= done.claim.may_build  # by the task, with no restore in between
    s.needs_miss |= done.claim is Claim.IDLE
    if s.version != task.version or not s.held or done.claim is Claim.IDLE:
        c.become(Role.READER)
        return
    if done.claim.may_build:
        sought(c, task.lookup)
        c.become(Role.BUILDER)
        s.owes_waiters = True
        return
    since = wait.since if wait else c.now
    is_lone = len({each.pid for each, _ in s.held}) < max(each.ranks for each, _ in s.held)
    limit = min(c.settings.wait - s.waited, _LONE_WAIT if is_lone else math.inf)
    if (left := limit - (c.now - since)) <= 0:
        c.do(e.Say(f"not waiting {'any longer ' * bool(wait)}for {done.builder}; compiling here"))
        s.alone_until = math.inf
        return
    told_at = wait.told_at if wait and wait.builder == done.builder else LONG_AGO
    if c.now >= told_at + _REMIND_EVERY:
        so_far = f"{c.now - since:.0f} s so far" if wait else f"at most {c.settings.wait:g} s"
        c.do(e.Say(f"waiting for {done.builder}, which is compiling ({so_far})", "waiting"))
        told_at = c.now
    s.role, s.wait = Role.WAITER, Wait(since, done.builder, told_at, c.now + min(done.pause, left))


def _need(c: Change, request: e.Request, since: float) -> Need:
    s = c.state
    if s.verdict.failure and c.policy.owns_command:
        return True  # so the command is gone before it can react
    if request.kind in ("compile", "write") and isinstance(s.task or s.next, e.Check | e.Seal):
        return True  # which knows only of the compiles that began before it
    if request.uncached and s.is_restoring:
        return True  # the snapshot may list it as redone
    if request.compile:
        return None if _is_allowed(c, request) else _need_to_compile(c)
    if request.kind in ("write", "note"):
        return None
    if request.kind == "program":
        return _need_to_begin(c, request)
    if s.is_restoring:
        return True
    return _need_to_look(c, request, since) if request.kind in ("gate", "miss") else None


def _is_allowed(c: Change, request: e.Request) -> bool:
    is_exempt = request.compile is not None and c.policy.is_exempt(request.compile)
    return is_exempt or request.uncached in c.state.verdict.redone


def _beside(c: Change, task: e.Task) -> Literal[True]:
    if not c.state.is_running(type(task)):
        c.start(task)
    return True


def _need_to_begin(c: Change, request: e.Request) -> Need:
    """A member joins its job first, and a strict run finds out whether any snapshot fits."""
    s = c.state
    if request.id not in s.met:
        return _beside(c, e.Meet(request.id, s.has_looked))
    is_moving = isinstance(s.again, e.Open) or s.is_running(e.Open)
    return True if is_moving or (c.settings.strict and s.is_restoring) else None


def _need_to_compile(c: Change) -> Need:
    if not c.refuses:
        return _confirm(c, has_compiled=True)
    if c.settings.on_compile is OnCompile.ERROR_UNTIL_READY and not c.state.verdict.failure:
        return _beside(c, e.AskReady())
    refuse_held(c)
    return True if c.policy.owns_command else None


def _need_to_look(c: Change, request: e.Request, since: float) -> Need:
    s, is_miss = c.state, request.kind == "miss"
    if need := _confirm(c, has_compiled=False):
        return need
    # A miss that a cleaner has caused would end a strict run, so that one always checks first.
    is_stale = since > (s.checked_at if is_miss and c.refuses else check_at(s))
    if is_stale and _may_queue(c):
        return e.Check(s.activity)
    # At the gate, an empty cache counts as a miss: not every compiler reports its own.
    is_missing = request.version == s.version and (is_miss or not s.needs_miss)
    match s.task or s.next:  # some may change the cache
        case e.Check() | e.Repair(is_first=True):
            return True
        case e.Contend() if is_miss or is_missing:
            return True
    if is_miss and s.is_running(e.Borrow):
        return True
    # All of a run's ranks pass together: they deadlock if only some of them are warm.
    if not is_missing or s.activity.is_compiling:
        return None
    may_borrow = c.settings.borrows and not request.is_sought and s.let_through <= {request.pid}
    lookup, is_builder = request.lookup if may_borrow else None, s.role is Role.BUILDER
    if s.phase is Phase.SERVING or (is_builder and (s.has_missed or not lookup)):
        return _beside(c, e.Borrow(lookup)) if lookup else None
    is_alone = c.settings.strict or c.settings.force or c.policy.is_member or c.now < s.alone_until
    return e.Contend(s.version, not is_alone and request.attempt < MOST_WAITS, lookup, is_builder)


def _confirm(c: Change, *, has_compiled: bool) -> Need:
    s = c.state
    if not (c.policy.is_member and _may_queue(c)):
        return None
    if not s.confirmed or s.confirmed.has_compiled < has_compiled:
        return e.Confirm(has_compiled)
    return True if s.is_running(e.Confirm) else None


def _may_queue(c: Change) -> bool:
    """A builder or a server does not queue behind the store, unless it would be refused."""
    s = c.state
    is_free = not any(isinstance(t, e.Publish | e.Release | e.Repair) for t in (s.task, s.next))
    return is_free or c.refuses or (s.phase is Phase.STARTING and s.role is not Role.BUILDER)


def _answer(c: Change, request: e.Request) -> str | bool | None:
    s, kind = c.state, request.kind
    if s.phase >= Phase.ENDING or kind in ("read", "note"):
        return None  # as if there were no supervisor
    if kind == "program":
        return True
    if kind == "miss":
        if request.version == s.version:  # or else it will look again
            _let_through(c, request)
        return s.version
    if request.uncached in s.verdict.redone:
        kind, request = "write", replace(request, compile=None)  # it adds nothing to any cache
        s.has_looked, s.activity = True, replace(s.activity, has_redone=True)
    s.has_missed |= kind == "compile"
    if kind == "standby":  # in a herd they would slow the builder
        return bool(s.version) and not c.settings.no_standby
    if request.compile and not _admit(c, request.compile):
        return False
    if kind == "gate" and not s.has_looked:
        s.has_looked = True
        c.do(e.Say(moment="passed the gate"))
    s.activity = s.activity.opened(request.id, kind, c.now)
    _flag(c, kind)
    return s.version if kind == "gate" else True


def _let_through(c: Change, miss: e.Request) -> None:
    s = c.state
    s.has_missed = True
    if not s.activity.is_compiling:  # or else it is part of that compile, or of another rank's
        s.let_through |= {miss.pid}
    if miss.lookup:
        s.activity = replace(s.activity, missed=s.activity.missed | {miss.lookup.name})


def _admit(c: Change, compile: Compile) -> bool:
    s = c.state
    if counts := not c.policy.is_exempt(compile):
        if c.refuses:
            return False
        if c.settings.on_compile is not OnCompile.ALLOW:
            c.warn(f"warning: compiling {compile}")
        s.verdict = replace(s.verdict, has_compiled=True)
    if not s.activity.is_compiling:
        c.do(e.Say(moment=f"compiling {compile}"))
    c.record(compile)
    s.let_through = frozenset()
    unexempt = s.activity.has_seen_unexempt or counts
    s.activity = replace(s.activity, has_seen=True, has_seen_unexempt=unexempt)
    return True


def _flag(c: Change, kind: str) -> None:
    c.do(e.Flag(ACTIVE), *[e.Flag(UNSEALED)] * (kind == "compile"))
