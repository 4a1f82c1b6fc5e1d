"""Who builds. The runs on one host take turns, and the one whose turn it is contends for the lease.

So a host makes one claim on the store, and still builds only once when the store is gone.
"""

import math
from collections.abc import Callable

from warmstart.console import say
from warmstart.report.report import Report
from warmstart.store.interface import NotExclusive
from warmstart.store.lease import Claim, Lease, this_run
from warmstart.supervisor.events import Contend, Done, Release
from warmstart.transfer.borrow import Borrower
from warmstart.transfer.restore import Restorer
from warmstart.workspace.directory import STOPPED_AFTER
from warmstart.workspace.ledger import Outcome

# How often the store is listed for what no lease announces.
LIST_EVERY = 30.0
# A look at this host's workspace costs next to nothing.
_LOCAL_PAUSE = 0.25
_NEIGHBOUR = "another run on this host"


class Election:
    def __init__(
        self,
        restorer: Restorer,
        borrower: Borrower,
        lease: Lease,
        report: Report,
        clock: Callable[[], float],
        *,
        uses_store: bool,
    ) -> None:
        self._restorer, self._ledger = restorer, restorer.ledger
        self._workspace = restorer.ledger.workspace
        self._lease, self._report, self._clock, self._uses_store = lease, report, clock, uses_store
        lease.warn, lease.tell = report.warn, say
        self._borrower, self._sought, self._has_told = borrower, "", False
        self._list_at, self._looks = -math.inf, 0
        self._turn_seen: tuple[object, float] = None, 0.0

    def contend(self, task: Contend) -> Done:
        """One try, without waiting."""
        claim, builder, pause, lookup = Claim.FREE, "", _LOCAL_PAUSE, task.lookup
        # It keeps its own key's lease while it waits for another key's builder.
        contends = task.may_wait and not (task.is_elected or self._lease.held)
        if contends and lookup and lookup.name != self._sought:
            self._sought = lookup.name  # first, or a herd would borrow one after another
            self._borrower.seek(lookup)
        contends &= self._ledger.version == task.version
        if contends and not (builder := self.neighbours_turn()) and self._uses_store:
            (claim, builder), pause = self._claim(task.version), self._pause()
        if claim is Claim.IDLE:
            return Done(task, self._ledger.version, claim=claim)
        if lookup and not builder and self._ledger.version == task.version:
            builder, pause = self._borrower.obtain(lookup, may_wait=task.may_wait), self._pause()
        self._workspace.name_builder(builder or this_run())
        if builder or not self._ledger.begin_build(task.version):
            return Done(task, self._ledger.version, claim=Claim.BUSY, builder=builder, pause=pause)
        if claim is Claim.FAILED:
            say("the builder published nothing; compiling here")
        elif task.may_wait and self._uses_store and not (task.version or self._has_told):
            key, self._has_told = self._workspace.key, True
            self._report.tell("elected", f"no snapshot for key {key}; this run builds it")
        return Done(task, task.version, claim=claim)

    def neighbours_turn(self) -> str:
        """Take the turn; or say whom its holder waits for, unless that holder is stopped."""
        if self._workspace.turn.is_held:
            return ""
        if self._workspace.turn.acquire():
            self._workspace.name_builder("")
            self._ledger.roll_back()
            return ""
        if (seen := self._workspace.builder()) != self._turn_seen[0]:
            self._turn_seen = seen, self._clock()
        return "" if self._clock() - self._turn_seen[1] > STOPPED_AFTER else seen[0] or _NEIGHBOUR

    def release(self, task: Release) -> None:
        self._list_at, self._looks, self._sought = -math.inf, 0, ""
        try:
            self._lease.release(task.ending)
        finally:
            self._workspace.turn.release()

    def _pause(self) -> float:
        self._looks += 1
        return self._lease.pause(self._looks - 1)

    def _claim(self, version: str) -> tuple[Claim, str]:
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
