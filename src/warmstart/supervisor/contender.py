"""The I/O of each step of an election. None of them waits. `election.py` says which comes next."""

import math
from collections.abc import Callable

from warmstart.console import say
from warmstart.report.report import Report
from warmstart.store.interface import NotExclusive
from warmstart.store.lease import Claim, Lease, this_run
from warmstart.supervisor import events as e
from warmstart.transfer.borrow import Borrower
from warmstart.transfer.restore import Restorer
from warmstart.workspace.directory import STOPPED_AFTER
from warmstart.workspace.ledger import Outcome

# How often the store is listed for what no lease announces.
LIST_EVERY = 30.0
# A look at this host's workspace costs next to nothing.
_LOCAL_PAUSE = 0.25
_NEIGHBOUR = "another run on this host"


class Contender:
    def __init__(
        self,
        restorer: Restorer,
        borrower: Borrower,
        lease: Lease,
        report: Report,
        clock: Callable[[], float],
    ) -> None:
        self._restorer, self._borrower, self._ledger = restorer, borrower, restorer.ledger
        self._workspace = restorer.ledger.workspace
        self._lease, self._report, self._clock = lease, report, clock
        lease.warn, lease.tell = report.warn, say
        self._list_at, self._looks = -math.inf, 0
        self._turn_seen: tuple[object, float] = None, 0.0

    def perform(self, task: e.Contend) -> e.Done:
        attempt, claim, builder, seconds_saved = task.attempt, Claim.FREE, "", math.inf
        match task:
            # A run keeps its own key's lease while it waits for another key's builder.
            case e.TakeTurn() | e.ClaimLease() if self._lease.held:
                pass
            case e.TakeTurn():
                builder = self.rival_for_turn()
            case e.ClaimLease():
                claim, builder = self._claim_lease(attempt.version)
            case e.ClaimLookup(within_sweep=within_sweep) if attempt.lookup and attempt.may_wait:
                builder, seconds_saved = self._borrower.seek_or_claim(attempt.lookup, within_sweep)
            case e.Seek() | e.ClaimLookup() if attempt.lookup:
                self._borrower.seek(attempt.lookup)
            case e.BeginBuild():
                self._workspace.name_builder(this_run())
                claim = Claim.FREE if self._ledger.begin_build(attempt.version) else Claim.BUSY
        if not builder:
            return e.Done(task, self._ledger.version, claim=claim)
        self._workspace.name_builder(builder)
        pause = _LOCAL_PAUSE if isinstance(task, e.TakeTurn) else self._next_pause()
        version = self._ledger.version
        return e.Done(
            task,
            version,
            claim=Claim.BUSY,
            builder=builder,
            seconds_saved=seconds_saved,
            pause=pause,
        )

    def rival_for_turn(self) -> str:
        """Take this host's turn to build. If a neighbour has it, returns whom to wait
        for, and otherwise nothing. A neighbour that is stopped does not count.
        """
        if self._workspace.turn.is_held:
            return ""
        if self._workspace.turn.acquire():
            self._workspace.name_builder("")
            self._ledger.roll_back()
            return ""
        if (seen := self._workspace.builder()) != self._turn_seen[0]:
            self._turn_seen = seen, self._clock()
        return "" if self._clock() - self._turn_seen[1] > STOPPED_AFTER else seen[0] or _NEIGHBOUR

    def release(self, task: e.Release) -> None:
        self._list_at, self._looks = -math.inf, 0
        try:
            self._lease.release(task.ending)
        finally:
            self._workspace.turn.release()

    def _next_pause(self) -> float:
        self._looks += 1
        return self._lease.pause(self._looks - 1)

    def _claim_lease(self, version: str) -> tuple[Claim, str]:
        """With whom to wait for, if anyone."""
        restorer, lease = self._restorer, self._lease
        with restorer.or_give_up():
            if not restorer.store_failed and self._clock() < self._list_at and lease.has_no_news():
                return Claim.BUSY, lease.holder
            self._list_at = self._clock() + LIST_EVERY
            if restorer.refresh() is Outcome.LATER:
                self._list_at = -math.inf
                return Claim.BUSY, _NEIGHBOUR
            if restorer.store_failed or self._ledger.version != version:
                return Claim.FREE, ""
            try:
                claim = lease.claim()
            except NotExclusive as error:
                self._report.warn(str(error))
                return Claim.FREE, ""
            if claim is not Claim.BUSY or lease.has_published:
                restorer.refresh()  # the holder may have published since the listing
            return claim, lease.holder if claim is Claim.BUSY else ""
        return Claim.FREE, ""
