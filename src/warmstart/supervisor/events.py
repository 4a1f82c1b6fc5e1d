"""All that goes into `step`, and all that comes out of it."""

import math
from collections.abc import Mapping

import msgspec

from warmstart.errors import WarmstartError
from warmstart.identity.fit import Lookup, Program
from warmstart.report.report import Compile
from warmstart.store.agenda import Agenda
from warmstart.store.lease import Claim, Ending
from warmstart.supervisor.activity import Activity, Ask
from warmstart.supervisor.policy import Finding, Verdict
from warmstart.workspace.ledger import Outcome


class _Value(msgspec.Struct, frozen=True, repr_omit_defaults=True):
    pass


# Tasks: actions that do I/O, each in a thread. `Tasks._carry_out` leads to the code of each.


class Open(_Value, frozen=True):
    """Enter the workspace, check its files, and join the job if there is one."""


class Restore(_Value, frozen=True):
    """Bring the store's best snapshot into the workspace, and borrow for each new program."""

    takes_own: bool = True  # False if it is only to borrow for a program that has just been met
    known: tuple[Program, ...] = ()  # those that need no lender any more

    def __repr__(self) -> str:
        return f"Restore(takes_own={self.takes_own})"


class Meet(_Value, frozen=True):
    """Work out the plan of the process that has introduced itself in that request."""

    id: int
    has_passed_gate: bool


class Borrow(_Value, frozen=True):
    """Take what a compiler has missed from another key, in a run that waits for no builder."""

    lookup: Lookup
    is_serving: bool = False


class ClaimInBackground(_Value, frozen=True):
    """Tell the index that this run is compiling it. No one waits for that."""

    lookup: Lookup


class Confirm(_Value, frozen=True):
    """Check that the job's choice still stands, and tell it of a compile."""

    has_compiled: bool


class Check(_Value, frozen=True):
    """Look for sealed files that are lost, and for files that no compile accounts for."""

    activity: Activity
    seeks_evidence: bool = False
    then_seal: bool = False
    is_final: bool = False


class Repair(_Value, frozen=True):
    """Restore what is lost. Lookups wait for the first try, and not for a store that has failed."""

    is_first: bool


class Attempt(_Value, frozen=True):
    """One try at the right to build what that version of the cache lacks: see `election.py`."""

    version: str
    may_wait: bool
    lookup: Lookup | None = None  # which another key may have, or be building
    claim: Claim = Claim.FREE  # what came of the claim to the lease
    lease_polls: int = 0  # of a builder's, so far


class Contend(_Value, frozen=True):
    """A step of an attempt. They come in the order of these five classes, and some are left out."""

    attempt: Attempt


class BorrowFirst(Contend, frozen=True):
    """Take the code from another key, if the index leads to it."""


class TakeTurn(Contend, frozen=True):
    """Among the runs on this host."""


class ClaimLease(Contend, frozen=True):
    """Among the runs of this key. It restores what their builder has published."""

    must_list: bool = True  # even if the lease tells of nothing new


class ClaimLookup(Contend, frozen=True):
    """Among the runs of all keys. It takes what their builder has published."""

    within_sweep: bool = False  # only among those of its own script


class BeginBuild(Contend, frozen=True):
    """Keep restores out of the workspace, unless the cache has changed meanwhile."""


class Seal(_Value, frozen=True):
    activity: Activity
    verdict: Verdict
    is_final: bool
    proven: bool
    prunes: bool = False
    compiled: frozenset[str] = frozenset()  # with `prunes`: all of the run's compiles
    has_failed: bool = False  # its command, even if it was ready first
    is_amid_compile: bool = False  # so it takes only what was finished when that began


class Publish(_Value, frozen=True):
    is_final: bool
    proven: bool
    has_new_code: bool  # it has compiled, or as a pass of `compile` has borrowed


class Renew(_Value, frozen=True):
    seconds: Mapping[str, float]  # that its compiles have taken, by their lookups


class Release(_Value, frozen=True):
    """Of the lease and the host's turn."""

    ending: Ending


class AskReady(_Value, frozen=True):
    """Before a compile is refused for coming too early."""


Task = (
    Open
    | Restore
    | Meet
    | Borrow
    | ClaimInBackground
    | Confirm
    | Check
    | Repair
    | Contend
    | Seal
    | Publish
    | Renew
    | Release
    | AskReady
)
# These may run beside any other. The rest take turns.
BESIDE = Renew, AskReady, Meet, Borrow, ClaimInBackground


# Events.


class Tick(_Value, frozen=True):
    """The time that `State.wake_at` asked for has come."""


class Request(_Value, frozen=True):
    """From the probe. A compiler waits until it gets its `Reply`."""

    id: int
    kind: Ask
    version: str = ""  # of the cache, when it missed
    attempt: int = 0
    compile: Compile | None = None
    lookup: Lookup | None = None
    pid: int = 0
    is_sought: bool = False  # no other key has its lookup
    ranks: int = 1  # in its process group
    digest: str = ""  # of its compile, by which a proof may know it as redone


class Closed(_Value, frozen=True):
    """What that request began is over, or its process is gone."""

    id: int


class Ready(_Value, frozen=True):
    pass


class Exited(_Value, frozen=True):
    succeeded: bool


class Done(_Value, frozen=True):
    """A task's result. Each sets only the fields that it has something to say in."""

    task: Task
    version: str | None = None
    outcome: Outcome = Outcome.DONE
    claim: Claim = Claim.FREE
    builder: str = ""  # whom to wait for
    seconds_saved: float = math.inf  # of compiling, at most, by the wait
    agenda: Agenda = Agenda()  # the builder's, if it has this run's key
    sweeps: frozenset[str] = frozenset()  # of this run's own programs
    pause: float = 0.0  # until the next try
    took: float = 0.0
    owes: bool = False  # the workspace has what the store lacks
    is_damaged: bool = False  # a check has only now found files to be lost
    has_lost: bool = False  # some have yet to be restored again
    has_listed: bool = False  # the key's snapshots
    programs: tuple[Program, ...] = ()  # that it has met, or looked for a lender for
    must_move: bool = False  # to the workspace of a job's member
    is_server: bool = False  # with that program
    is_member: bool = False
    findings: tuple[Finding, ...] = ()


class Failed(_Value, frozen=True):
    task: Task
    reason: str
    is_told: bool = False  # a line has said so already


Event = Tick | Request | Closed | Ready | Exited | Done | Failed | Finding


# The other actions, which the coordinator carries out on the spot.


class StartCommand(_Value, frozen=True):
    pass


class Kill(_Value, frozen=True):
    failure: WarmstartError


class Reply(_Value, frozen=True):
    id: int
    answer: str | bool | None


class Flag(_Value, frozen=True):
    name: str
    is_set: bool = True


class Beat(_Value, frozen=True):
    pass


class Say(_Value, frozen=True):
    """A line on standard error, an entry in the report's timeline, or both."""

    line: str = ""
    moment: str = ""
    is_warning: bool = False


class SumUp(_Value, frozen=True):
    """One line for all that the run has done since the last: this, and what it has published."""

    work: tuple[str, ...]
    despite_snapshot: tuple[Compile, ...] = ()


class Record(_Value, frozen=True):
    compile: Compile


class WriteReport(_Value, frozen=True):
    pass


class ExplainMiss(_Value, frozen=True):
    """Say that the run builds, and how the nearest snapshot differs."""


Telling = Say | SumUp | Record | WriteReport | ExplainMiss
Action = Task | StartCommand | Kill | Reply | Flag | Beat | Telling
