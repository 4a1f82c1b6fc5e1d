"""A member's workspace, which holds its part of one build and nothing else."""

import contextlib

from warmstart.identity.candidate import Candidate
from warmstart.identity.fit import Program
from warmstart.identity.retention import supersedes_part
from warmstart.plan.settings import Settings
from warmstart.snapshot.builds import best_build, parts
from warmstart.snapshot.stored import Snapshot
from warmstart.store.interface import StoreError
from warmstart.transfer.borrow import Borrower
from warmstart.transfer.restore import Restorer
from warmstart.workspace.ledger import Outcome

# For the same member of another job on this host to restore.
_PATIENCE = 60.0


class Part:
    def __init__(
        self, restorer: Restorer, borrower: Borrower, program: Program | None, settings: Settings
    ) -> None:
        """Without a `program` it cannot tell what would fit, and borrows nothing."""
        self._borrower, self._program = borrower, program if settings.borrows else None
        self._restorer, self._ledger, self._settings = restorer, restorer.ledger, settings
        self._workspace = restorer.ledger.workspace
        self.use = self._workspace.disk.lock("members.lock")  # shared by those who rely on it
        self.build: str | None = None
        self.is_proven = False

    def best_build(self, among: int | None = None) -> str | None:
        """Of this job's own; or else of another job's, which then all members borrow from."""
        snapshots, needs_all = self._restorer.snapshots, self._settings.needs_snapshot
        build = best_build(snapshots, prefer_proven=needs_all, among=among)
        if build or not self._program:
            return build
        lender = self._restorer.resolver.lender_for(self._program, needs_all=needs_all)
        if not (lender and lender.may_suffice):
            return None
        return best_build(snapshots.of(lender.manifest.key), prefer_proven=needs_all, among=among)

    def take(self, build: str | None) -> bool:
        """None makes it cold. False if there is no such part, or another job needs what is here."""
        own = parts(self._restorer.snapshots) if build else []
        snapshot, chosen = next((each for each in own if each[1].build == build), (None, None))
        lender = None
        if build and self._program and not snapshot:
            lender = self._restorer.resolver.part_of(build, self._program)
        if build and not (snapshot or lender):
            return False
        with self._workspace.locked("turn.lock", _PATIENCE) as has_turn:
            if not (has_turn and self._make_room(snapshot, lender)):
                return False
            self.build, self.is_proven = None, False
            self._borrower.taken = {}
            if snapshot and self._restorer.restore(snapshot) is not Outcome.DONE:
                return False
            if lender and self._borrower.borrow_from(lender) is not Outcome.DONE:
                return False
            self.use.acquire(shared=True)
        self.build = build
        if chosen:
            self.is_proven = chosen.proven
            # Only now is it known that a newer build is complete.
            for older, each in own if self._settings.publishes else ():
                if supersedes_part(chosen, each):
                    with contextlib.suppress(StoreError):
                        self._restorer.snapshots.remove(older)
        return True

    def _make_room(self, snapshot: Snapshot | None, lender: Candidate | None) -> bool:
        contents = self._ledger.read()
        if lender and [*contents.lenders] == [lender.id] and not contents.new_compiles:
            return True
        if snapshot and contents.snapshot == snapshot.name and not contents.unpublished:
            return True
        self.use.release()
        with self._workspace.locked("members.lock", 0) as is_alone, self._workspace.exclusively():
            if is_alone:
                self._ledger.empty()
            return is_alone
