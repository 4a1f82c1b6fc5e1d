"""A member's workspace, which holds its part of one build and nothing else."""

import contextlib

from warmstart.plan.settings import Settings
from warmstart.snapshot.builds import parts
from warmstart.snapshot.stored import Snapshot
from warmstart.store.interface import StoreError
from warmstart.transfer.restore import Restorer
from warmstart.workspace.ledger import Outcome

# For the same member of another job on this host to restore.
_PATIENCE = 60.0


class Part:
    def __init__(self, restorer: Restorer, settings: Settings) -> None:
        self._restorer, self._ledger, self._settings = restorer, restorer.ledger, settings
        self._workspace = restorer.ledger.workspace
        self.use = self._workspace.disk.lock("members.lock")  # shared by those who rely on it
        self.build: str | None = None
        self.is_proven = False

    def take(self, build: str | None) -> bool:
        """None makes it cold. False if there is no such part, or another job needs what is here."""
        own = parts(self._restorer.snapshots) if build else []
        snapshot, chosen = next((each for each in own if each[1].build == build), (None, None))
        if build and not snapshot:
            return False
        with self._workspace.locked("turn.lock", _PATIENCE) as has_turn:
            if not (has_turn and self._make_room(snapshot)):
                return False
            self.build, self.is_proven = None, False
            if snapshot and self._restorer.restore(snapshot) is not Outcome.DONE:
                return False
            self.use.acquire(shared=True)
        if chosen:
            self.build, self.is_proven = build, chosen.proven
            # Only now is it known that a newer build is complete.
            for older, each in own if self._settings.publishes else ():
                is_outdone = each.signer == chosen.signer and chosen.proven >= each.proven
                if each.build < chosen.build and is_outdone:
                    with contextlib.suppress(StoreError):
                        self._restorer.snapshots.remove(older)
        return True

    def _make_room(self, snapshot: Snapshot | None) -> bool:
        contents = self._ledger.read()
        if snapshot and contents.snapshot == snapshot.name and not contents.unpublished:
            return True
        self.use.release()
        with self._workspace.locked("members.lock", 0) as is_alone, self._workspace.exclusively():
            if is_alone:
                self._ledger.empty()
            return is_alone
