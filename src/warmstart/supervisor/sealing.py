"""When a run seals what it has compiled, and publishes it. The tasks are Check, Seal, Publish."""

import math

from msgspec.structs import replace

from warmstart.report.report import Compile
from warmstart.supervisor import events as e
from warmstart.supervisor.activity import Activity, summarise
from warmstart.supervisor.state import LONG_AGO, Change, Phase, Role
from warmstart.workspace.ledger import Outcome

# A pause in compiling that counts as its end.
MOMENT = 2.0
# A pause that counts as readiness, if the command has no signal or has not given it.
LONG_QUIET = 60.0
# A compile that has lasted this long may take minutes. Those before it do not wait for its end.
_LONG_COMPILE = 5.0
# Each generation is a whole upload, so they come no faster; and no slower, if compiles never pause.
GENERATION_EVERY = 30.0
# With no compile to prompt it: how often to look for new files, and to retry a failed publish.
RESCAN_EVERY = 300.0
_EXIT_PAUSE = 0.2
_KILLED = "a compile on this host was killed"
_IN_THE_WAY = "another run is building or publishing this key"


def may_publish(c: Change) -> bool:
    """A command that fails keeps what it has finished. A member's part, though, must be whole."""
    is_broken_part = c.state.has_failed and c.policy.is_member
    return c.settings.publishes and not (is_broken_part or c.state.verdict.failure)


def due_at(c: Change) -> float:
    s, activity = c.state, c.state.activity
    # Before the gate, a seal would begin a build that no other host's can join.
    has_begun = s.has_passed_gate or activity.count or s.verdict.is_ready or s.role is Role.BUILDER
    if s.held or s.verdict.failure or not has_begun:
        return math.inf
    if finished := _finished(c):
        return max(finished.since + _LONG_COMPILE, s.published_at + GENERATION_EVERY, s.retry_at)
    if activity.open:
        return math.inf
    pause = min(activity.quiet_since + MOMENT, activity.unsealed_since + GENERATION_EVERY)
    rested = max(pause, s.published_at + GENERATION_EVERY)
    soon = c.now if s.phase is Phase.SERVING else pause
    lacks_part = c.policy.is_member and s.phase is Phase.SERVING and not s.has_part
    if _is_early(c):  # its followers can load a graph while it warms up
        has_more = s.role is Role.BUILDER and activity.unsealed and not c.settings.proving
        at = rested if has_more else math.inf
    elif s.role is Role.BUILDER or lacks_part:
        at = soon
    else:
        at = rested if activity.unsealed else max(soon, s.sealed_at + RESCAN_EVERY)
    return max(at, s.retry_at)


def checked(c: Change) -> None:
    s, is_final = c.state, c.state.phase is Phase.ENDING
    s.compiled |= (_finished(c) or s.activity).unsealed_names
    if finished := _finished(c):
        _note_compiled(c, finished)
        s.next = e.Seal(finished, s.verdict, is_final=False, proven=False, is_amid_compile=True)
        return
    _note_compiled(c, s.activity)
    is_last, verdict = is_final and may_publish(c) and not s.has_failed, s.verdict
    may_prove = c.settings.proving and not c.settings.stand_in
    proven = is_last and may_prove and not (verdict.has_compiled or verdict.has_borrowed)
    may_prune = c.settings.borrows and not (c.settings.proving or c.policy.is_member)
    prunes = is_last and may_prune and verdict.may_share and s.activity.has_seen_unexempt
    compiled = s.compiled if prunes else frozenset()
    s.next = e.Seal(
        s.activity,
        verdict,
        is_final=is_final,
        proven=proven,
        prunes=prunes,
        compiled=compiled,
        has_failed=is_final and not s.has_succeeded,
    )


def sealed(c: Change, task: e.Seal, done: e.Done) -> None:
    s, quiet_since = c.state, c.state.activity.quiet_since
    if done.outcome is Outcome.LATER and task.is_amid_compile:
        s.activity = replace(s.activity, finished=None)  # the next pause will do
        return
    if done.outcome is Outcome.LATER:
        if c.now >= quiet_since + LONG_QUIET:  # the neighbour in the way may be stopped
            c.become(Role.READER)
        _retry(c)
        return
    s.activity = s.activity.sealed(task.activity, c.now)
    s.let_through = s.let_through if s.activity.open else frozenset()
    if done.outcome is Outcome.NEVER:
        if may_publish(c) and task.activity.unsealed:
            c.warn(f"not published: {_KILLED}")
        give_up(c, _KILLED, is_final=task.is_final)
        return
    may_go_on = s.phase is Phase.STARTING and (c.now < quiet_since + MOMENT or _is_early(c))
    if may_go_on or (done.owes and s.role is not Role.BUILDER):
        s.published_at = c.now
    if s.role is Role.BUILDER and not may_go_on:
        c.become(Role.READER)
    # A member publishes once when it is up, and once at the end.
    lacks_part = task.is_final or (s.phase is Phase.SERVING and not s.has_part)
    s.has_part = s.phase is Phase.SERVING
    if may_publish(c) and (lacks_part if c.policy.is_member else done.owes):
        is_new = s.activity.has_seen_unexempt or (c.settings.proving and s.verdict.has_borrowed)
        s.next = e.Publish(is_final=task.is_final, proven=task.proven, has_new_code=is_new)
    else:
        _settle(c, is_final=task.is_final)


def published(c: Change, task: e.Publish, done: e.Done) -> None:
    if done.outcome is Outcome.LATER:
        c.state.has_part = False
        _retry(c)
    else:
        c.state.owes_waiters = False
        _settle(c, is_final=task.is_final)


def give_up(c: Change, reason: str, *, is_final: bool) -> None:
    """Its next try may well fail too, so for a while it keeps no one waiting."""
    s = c.state
    s.unpublished, s.has_part = reason, s.phase is Phase.SERVING
    s.alone_until = max(s.alone_until, c.now + RESCAN_EVERY)
    s.retry_at = LONG_AGO if s.phase is Phase.ENDING else c.now + GENERATION_EVERY
    c.become(Role.READER)
    _settle(c, is_final=is_final)


def _finished(c: Change) -> Activity | None:
    """What a builder can hand over while it compiles. A member's part, and a proof, come whole."""
    s = c.state
    is_building = s.role is Role.BUILDER and s.phase is Phase.STARTING and s.activity.is_compiling
    is_whole = c.policy.is_member or c.settings.proving
    return s.activity.finished if is_building and not is_whole else None


def _note_compiled(c: Change, activity: Activity) -> None:
    s = c.state
    if activity.count > s.checked_compiles:
        s.untold += activity.unsealed[s.checked_compiles - activity.count :]
    s.checked_compiles, s.unpublished = max(s.checked_compiles, activity.count), ""


def _sum_up(c: Change) -> None:
    s, work = c.state, list[str]()
    despite_snapshot: tuple[Compile, ...] = ()
    if s.untold_wait:
        work.append(f"waited {s.untold_wait:.1f} s")
    if s.untold and s.untold[0].after_ready and not c.settings.proving:
        work.append(f"compiled after it was ready: {summarise(s.untold)}")
    elif s.untold and s.own_restore is Outcome.DONE and s.verdict.has_compiled:
        despite_snapshot = s.untold
    elif s.untold:
        work.append(f"compiled {summarise(s.untold)}")
    s.untold, s.untold_wait = (), 0.0
    c.do(e.SumUp(tuple(work), despite_snapshot))


def _is_early(c: Change) -> bool:
    """Whether a server that is not up yet may well compile more."""
    is_starting = c.policy.is_server and c.state.phase is Phase.STARTING
    return is_starting and c.now < c.state.activity.quiet_since + LONG_QUIET


def _retry(c: Change) -> None:
    s, is_ending = c.state, c.state.phase is Phase.ENDING
    s.sealed_at, s.retry_at = LONG_AGO, c.now + (_EXIT_PAUSE if is_ending else MOMENT)
    if is_ending and (c.now >= s.give_up_at or not (s.activity.count or c.settings.proving)):
        if s.activity.count and may_publish(c) and not c.settings.proving:
            c.warn(f"not published: {_IN_THE_WAY}; the code stays on this host")
        give_up(c, _IN_THE_WAY, is_final=True)


def _settle(c: Change, *, is_final: bool) -> None:
    c.state.sealed_at = c.now
    may_have_more = c.state.role is Role.BUILDER or c.settings.proving or _is_early(c)
    if is_final or not may_have_more:
        _sum_up(c)
    if is_final:
        c.state.phase = Phase.LEAVING
    elif c.state.phase < Phase.ENDING:
        c.do(e.WriteReport())
