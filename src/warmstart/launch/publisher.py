"""Turns what a run has compiled into the next snapshot."""

import contextlib
import datetime
import tempfile
import time
from collections.abc import Mapping

from warmstart.console import plural, say, size
from warmstart.launch.ledger import Ledger, State
from warmstart.launch.report import Report, Transfer
from warmstart.launch.restorer import Restorer
from warmstart.launch.workspace import Workspace
from warmstart.snapshot.manifest import Manifest, Unusable
from warmstart.snapshot.pack import pack
from warmstart.snapshot.shelf import Shelf, Snapshot
from warmstart.store.interface import Missing, StoreError
from warmstart.store.lease import Claim, Lease

# Runs that would not wait each have a build of their own. The store needs only a few of them.
MOST_RIVALS = 3


class Publisher:
    def __init__(
        self,
        shelf: Shelf,
        workspace: Workspace,
        ledger: Ledger,
        restorer: Restorer,
        lease: Lease,
        report: Report,
        secrets: Mapping[str, str],
    ) -> None:
        self._shelf = shelf
        self._workspace = workspace
        self._ledger = ledger
        self._restorer = restorer
        self._lease = lease
        self._report = report
        self._secrets = secrets

    def owes(self, state: State) -> bool:
        """A snapshot that was removed from this store is not put back; another store gets it."""
        return state.unpublished or (
            bool(state.files) and state.store != self._shelf.store.location
        )

    def publish(self, state: State) -> bool:
        """Returns False if another run is publishing this key, and this one should try later."""
        location = self._shelf.store.location
        first = state.store != location
        listed = self._usable()
        if first and not self._lease.held:
            if len(listed) >= MOST_RIVALS or state.snapshot in {each.name for each in listed}:
                self._ledger.settle(state.files, state.snapshot, location)
                return True
        elif listed and not self._lease.held and self._is_overtaken(state, listed[0]):
            self._ledger.settle(state.files, state.snapshot, location)
            return True
        if not first and not self._lease.held and self._lease.claim() is not Claim.WON:
            return False
        if not first:
            self._restorer.catch_up()  # so that the next generation loses nothing of the last
            state = self._ledger.read()
        if self.owes(state):
            self._upload(state)
        return True

    def _usable(self) -> list[Snapshot]:
        return [each for each in self._shelf.list() if each not in self._restorer.unusable]

    def _is_overtaken(self, state: State, best: Snapshot) -> bool:
        """Whether readers have moved on to another build, or already have these compiles."""
        if best.name == state.snapshot:
            return False
        try:
            manifest = self._shelf.open(best).manifest
        except (Missing, Unusable):
            return False
        return manifest.build != state.build or state.new_compiles <= set(manifest.compiles)

    def _upload(self, state: State) -> None:
        assert state.build is not None
        started = time.monotonic()
        with tempfile.TemporaryFile(dir=self._workspace.scratch) as file:
            body = pack(self._workspace.cache, state.files, self._secrets, file)
            older = self._shelf.list()
            manifest = Manifest(
                key=self._workspace.key.digest,
                generation=older[0].generation + 1 if older else 1,
                build=state.build,
                factors=dict(self._workspace.key.factors),
                created=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
                compiles=sorted(state.compiles),
                compile_seconds=round(state.compile_seconds, 1),
                files=body.files,
                size=body.size,
                body=body.digest,
            )
            snapshot = self._shelf.add(manifest, file)
        self._ledger.settle(state.files, snapshot.name, self._shelf.store.location)
        seconds = round(time.monotonic() - started, 3)
        self._report.published.append(Transfer(snapshot.name, snapshot.size, body.files, seconds))
        files = plural(body.files, "file")
        say(f"published snapshot {snapshot} ({size(snapshot.size)}, {files}) in {seconds:.1f} s")
        for each in older:
            with contextlib.suppress(StoreError, Unusable):  # the next publisher may have more luck
                if self._is_superseded(each, manifest):
                    self._shelf.remove(each)

    def _is_superseded(self, older: Snapshot, newest: Manifest) -> bool:
        if older in self._restorer.unusable:
            return True
        return self._shelf.open(older).manifest.build == newest.build
