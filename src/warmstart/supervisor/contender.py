"""The I/O of each step of an election. None of them waits. `election.py` says which comes next."""

import contextlib
from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from warmstart.console import say
from warmstart.report.report import Report
from warmstart.store.agenda import Agenda
from warmstart.store.interface import NotExclusive
from warmstart.store.lease import Claim, Lease, this_run
from warmstart.supervisor import events as e
from warmstart.supervisor.programs import Programs
from warmstart.transfer.borrow import Borrower
from warmstart.transfer.restore import Restorer
from warmstart.workspace.directory import AGENDA, STOPPED_AFTER
from warmstart.workspace.ledger import Outcome

# A look at this host's workspace costs next to nothing.
_LOCAL_PAUSE = 0.25
_NEIGHBOUR = "another run on this host"


class Contender:
    def __init__(
        self,
        restorer: Restorer,
        borrower: Borrower,
        lease: Lease,
        programs: Programs,
        report: Report,
        clock: Callable[[], float],
    ) -> None:
        self._restorer, self._borrower, self._ledger = restorer, borrower, restorer.ledger
        self._workspace, self._programs = restorer.ledger.workspace, programs
        self._lease, self._report, self._clock = lease, report, clock
        lease.warn, lease.tell = report.warn, say
        self._turn_seen: tuple[object, float] = None, 0.0

    def perform(self, task: e.Contend) -> e.Done:
        done = replace(self._step(task), version=self._ledger.version)
        if not done.builder:
            return done
        self._workspace.name_builder(done.builder)
        is_local = isinstance(task, e.TakeTurn)
        pause = _LOCAL_PAUSE if is_local else self._lease.pause(task.attempt.lease_polls)
        agenda = self._rivals_agenda(done)
        return replace(done, claim=Claim.BUSY, pause=pause, agenda=agenda, sweeps=self._sweeps())

    def _step(self, task: e.Contend) -> e.Done:
        attempt = task.attempt
        match task:
            # A run keeps its own key's lease while it waits for another key's builder.
            case e.TakeTurn() | e.ClaimLease() if self._lease.held:
                pass
            case e.TakeTurn():
                return e.Done(task, builder=self.rival_for_turn())
            case e.ClaimLease():
                with self._restorer.or_give_up():
                    return self._claim_lease(task)
            case e.ClaimLookup(within_sweep=within_sweep) if attempt.lookup and attempt.may_wait:
                builder, seconds_saved = self._borrower.seek_or_claim(attempt.lookup, within_sweep)
                return e.Done(task, builder=builder, seconds_saved=seconds_saved)
            case e.BorrowFirst() | e.ClaimLookup() if attempt.lookup:
                self._borrower.seek(attempt.lookup)
            case e.BeginBuild():
                self._workspace.name_builder(this_run())
                if not self._ledger.begin_build(attempt.version):
                    return e.Done(task, claim=Claim.BUSY)
        return e.Done(task)

    def rival_for_turn(self) -> str:
        """Take this host's turn to build. If a neighbour has it, returns whom to wait
        for, and otherwise nothing. A neighbour that is stopped does not count.
        """
        if self._workspace.turn.is_held:
            return ""
        if self._workspace.turn.acquire():
            self._workspace.name_builder("")
            self._workspace.disk.remove(AGENDA)
            self._ledger.roll_back()
            return ""
        if (seen := self._workspace.builder()) != self._turn_seen[0]:
            self._turn_seen = seen, self._clock()
        return "" if self._clock() - self._turn_seen[1] > STOPPED_AFTER else seen[0] or _NEIGHBOUR

    def renew(self, seconds: Mapping[str, float]) -> None:
        self._lease.note_agenda(agenda := Agenda.of(self._sweeps(), seconds))
        self._lease.renew()
        if self._workspace.turn.is_held:
            with contextlib.suppress(OSError):  # the next check finds out why
                self._workspace.disk.write(AGENDA, msgspec.json.encode(agenda))

    def release(self, task: e.Release) -> None:
        try:
            self._lease.release(task.ending)
        finally:
            self._workspace.turn.release()

    def _sweeps(self) -> frozenset[str]:
        return frozenset(program.sweep_name for program in self._programs.at_work)

    def _rivals_agenda(self, done: e.Done) -> Agenda:
        """Of the builder of this key. Behind a launcher, one key may stand for several scripts."""
        if isinstance(done.task, e.TakeTurn):
            with contextlib.suppress(msgspec.DecodeError):
                return msgspec.json.decode(self._workspace.disk.read(AGENDA), type=Agenda)
        elif isinstance(done.task, e.ClaimLease) and done.outcome is not Outcome.LATER:
            return self._lease.agenda
        return Agenda()

    def _claim_lease(self, task: e.ClaimLease) -> e.Done:
        restorer, lease = self._restorer, self._lease
        if not (task.must_list or restorer.store_failed) and lease.has_no_news():
            return e.Done(task, builder=lease.holder)
        if restorer.refresh() is Outcome.LATER:
            return e.Done(task, builder=_NEIGHBOUR, outcome=Outcome.LATER)
        if restorer.store_failed or self._ledger.version != task.attempt.version:
            return e.Done(task, has_listed=True)
        try:
            claim = lease.claim()
        except NotExclusive as error:
            self._report.warn(str(error))
            return e.Done(task, has_listed=True)
        if claim is not Claim.BUSY or lease.has_published:
            restorer.refresh()  # the holder may have published since the listing
        builder = lease.holder if claim is Claim.BUSY else ""
        return e.Done(task, claim=claim, builder=builder, has_listed=True)
