"""Turns what a run has compiled into the next snapshot."""

import contextlib
import datetime
import tempfile
import time
from collections.abc import Mapping, Sequence

from warmstart.console import plural, size
from warmstart.identity.secrets import is_overruled
from warmstart.launch import memory
from warmstart.launch.context import Context
from warmstart.launch.ledger import State
from warmstart.launch.report import Transfer
from warmstart.launch.restorer import Restorer
from warmstart.snapshot.contents import Stamp
from warmstart.snapshot.manifest import Manifest, Unusable
from warmstart.snapshot.secrets import HoldsSecret
from warmstart.snapshot.shelf import Snapshot, supersedes
from warmstart.store.interface import Missing, NotExclusive, StoreError
from warmstart.store.lease import Claim

# Runs that would not wait each have a build of their own. The store needs only a few of them.
MOST_RIVALS = 3


class Publisher:
    def __init__(self, context: Context, restorer: Restorer) -> None:
        self._plan = context.plan
        self._noun = context.noun
        self._shelf = context.shelf
        self._workspace = context.workspace
        self._ledger = context.ledger
        self._restorer = restorer
        self._lease = context.lease
        self._report = context.report

    def owes(self, state: State) -> bool:
        """A snapshot that was removed from this store is not put back; another store gets it."""
        return state.unpublished or (
            bool(state.build) and state.store != self._shelf.store.location
        )

    def publish(self, state: State) -> bool:
        """Returns False if another run is publishing this key, and this one should try later."""
        location = self._shelf.store.location
        is_first = state.store != location
        # Others wait for the holder of the lease, and `compile` has promised a snapshot.
        must = self._lease.held or self._plan.settings.proving
        if not must and self._is_needless(state, is_first):
            self._ledger.settle(state.files, state.snapshot, location)
            return True
        if not is_first:
            with contextlib.suppress(NotExclusive):
                if not self._lease.held and self._lease.claim() is not Claim.WON:
                    return False
            if not state.proven:  # a proof holds only for the files that were tried
                self._restorer.catch_up()  # so that the next generation loses nothing of the last
                state = self._ledger.read()
        if self.owes(state):
            self.upload(state)
        return True

    def upload(self, state: State, members: Sequence[str] = ()) -> None:
        from warmstart.snapshot.pack import pack  # a hit does not pay for its imports

        assert state.build is not None
        for path, names in sorted(state.secrets.items()):
            for name in sorted(names):
                if not is_overruled(name, self._plan.settings.not_secret):
                    raise HoldsSecret(path, name)
        started, signer = time.monotonic(), self._plan.settings.sign
        with tempfile.TemporaryFile(dir=self._workspace.scratch) as file:
            try:
                body = pack(self._workspace.cache, state.files, self._plan.secrets, file)
            except HoldsSecret:
                self._ledger.note_secrets(self._plan.secrets)
                raise
            older = self._shelf.list()
            manifest = Manifest(
                key=self._workspace.key.digest,
                generation=older[0].generation + 1 if older else 1,
                build=state.build,
                factors=dict(self._workspace.key.factors),
                created=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
                compiles=sorted(state.compiles),
                compile_seconds=round(state.compile_seconds, 1),
                models=sorted(state.models),
                proven=state.proven,
                source_digests=state.source_digests,
                signer=signer.public if signer else None,
                folders=_by_folder(state.files),
                members=list(members),
                files=body.files,
                size=body.size,
                body=body.digest,
            )
            snapshot = self._shelf.add(manifest, file, signer)
        self._ledger.settle(state.files, snapshot.name, self._shelf.store.location)
        memory.give_back()
        seconds = round(time.monotonic() - started, 3)
        self._report.published.append(Transfer(snapshot.name, snapshot.size, body.files, seconds))
        what = f"{self._noun} {snapshot} ({size(snapshot.size)}, {plural(body.files, 'file')})"
        self._report.tell(
            f"published {self._noun}",
            f"published {what} in {seconds:.1f} s",
        )
        self.remove_damaged()
        self._lease.note_published()
        for each in set(older) - self._restorer.unusable:
            with contextlib.suppress(StoreError, Unusable):  # the next publisher may have more luck
                if supersedes(manifest, self._shelf.manifest(each)):
                    self._shelf.remove(each)

    def remove_damaged(self) -> None:
        """Call it once the store has a good snapshot, so that no one else downloads these."""
        while self._restorer.damaged:
            with contextlib.suppress(StoreError):
                self._shelf.remove(self._restorer.damaged.pop())

    def _is_needless(self, state: State, is_first: bool) -> bool:
        listed = [each for each in self._shelf.list() if each not in self._restorer.unusable]
        if is_first:
            return len(listed) >= MOST_RIVALS or state.snapshot in {each.name for each in listed}
        return bool(listed) and self._is_overtaken(state, listed[0])

    def _is_overtaken(self, state: State, best: Snapshot) -> bool:
        """Whether readers have moved on to another build, or already have these compiles."""
        if best.name == state.snapshot:
            return False
        try:
            manifest = self._shelf.manifest(best)
        except (Missing, Unusable):
            return False
        return manifest.build != state.build or state.new_compiles <= set(manifest.compiles)


def _by_folder(files: Mapping[str, Stamp]) -> dict[str, tuple[int, int]]:
    totals: dict[str, tuple[int, int]] = {}
    for path, (length, _) in sorted(files.items()):
        count, total = totals.get(folder := path.partition("/")[0], (0, 0))
        totals[folder] = count + 1, total + length
    return totals
