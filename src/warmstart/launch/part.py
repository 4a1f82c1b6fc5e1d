"""A member's workspace, which holds its part of one build and nothing else."""

import contextlib

from warmstart.launch.context import Context
from warmstart.launch.errands import Errands
from warmstart.launch.locks import Lock, locked
from warmstart.launch.restorer import Restorer
from warmstart.snapshot.builds import parts
from warmstart.snapshot.manifest import Manifest
from warmstart.snapshot.shelf import Snapshot
from warmstart.store.interface import StoreError

# For the same member of another job on this host to restore.
_PATIENCE = 60.0


class Part:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._use = Lock(context.workspace.path / "members.lock")
        self.build: str | None = None
        self.is_proven = False

    def take(self, build: str | None) -> bool:
        """None makes it cold. False if there is no such part, or another job needs what is here."""
        context = self._context
        own = parts(context.shelf) if build else []
        part = next((each for each in own if each[1].build == build), None)
        if build and not part:
            return False
        with locked(context.workspace.path / "turn.lock", patience=_PATIENCE) as has_turn:
            if not (has_turn and self._make_room(part and part[0])):
                return False
            self.build, self.is_proven = None, False
            if part and not Restorer(context, errands := Errands(context)).restore(part[0]):
                return False
            self._use.acquire(shared=True)
        if part:
            self.build, self.is_proven = build, part[1].proven
            errands.note_use()
            self._remove_older(own, part[1])
        return True

    def leave(self) -> None:
        self._use.release()

    def _make_room(self, snapshot: Snapshot | None) -> bool:
        workspace, ledger = self._context.workspace, self._context.ledger
        state = ledger.read()
        is_same = snapshot and state.snapshot == snapshot.name and not state.unpublished
        if is_same and ledger.is_whole(state):
            return True
        self._use.release()
        with locked(self._use.path, patience=0) as alone, workspace.exclusively():
            if alone:
                workspace.empty()
            return alone

    def _remove_older(self, own: list[tuple[Snapshot, Manifest]], chosen: Manifest) -> None:
        """Only now is it known that a newer build is complete."""
        if not self._context.plan.settings.publishes:
            return
        for snapshot, each in own:
            is_outdone = each.signer == chosen.signer and chosen.proven >= each.proven
            if each.build < chosen.build and is_outdone:
                with contextlib.suppress(StoreError):
                    self._context.shelf.remove(snapshot)
