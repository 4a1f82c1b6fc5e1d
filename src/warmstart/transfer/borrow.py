"""Brings into the workspace what the snapshots of other keys hold for this run's programs."""

import contextlib
import time
from collections.abc import Callable, Mapping

from warmstart.console import plural, size
from warmstart.identity.differences import brief
from warmstart.identity.fit import SEVERAL, Lookup, Program
from warmstart.identity.lenders import Lender, Lenders
from warmstart.plan.settings import Settings
from warmstart.process import memory
from warmstart.report.report import Report, Transfer
from warmstart.snapshot.checkouts import merged
from warmstart.snapshot.index import Index, Pointer
from warmstart.snapshot.manifest import Manifest, Unusable
from warmstart.store.interface import Missing, StoreError
from warmstart.store.lease import Lease
from warmstart.transfer.restore import Restorer
from warmstart.workspace.ledger import Outcome

# Each lender is a whole download. Past this many, what a run still misses is scattered too widely.
_MOST_LENDERS = 32


def is_of(manifest: Manifest, program: Program) -> bool:
    """Whether the same script or engine made it, or may have."""
    names = program.factors.get("program"), SEVERAL
    return any(each.get("program") in names for each in manifest.programs.values())


class Borrower:
    def __init__(
        self,
        restorer: Restorer,
        lease: Lease,
        settings: Settings,
        report: Report,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._restorer, self._ledger = restorer, restorer.ledger
        self._snapshots = restorer.snapshots
        self._lease, self._settings, self._report, self._clock = lease, settings, report, clock
        signer = settings.sign.public if settings.sign else ""
        self.index = Index(self._snapshots.store, settings.trusted, signer)
        self.lenders = Lenders(self._snapshots, self.index, self._ledger.workspace.key)
        self.taken: Mapping[str, Lender] = {}  # never changed in place, as other threads read it
        self.claimed: set[str] = set()  # names whose pointers lead to this key
        self._outbid: set[tuple[str, tuple[Pointer, ...]]] = set()
        self._watched: dict[str, Lease] = {}

    @property
    def is_on(self) -> bool:
        return self._settings.borrows and not self._restorer.store_failed

    @property
    def has_lost(self) -> bool:
        return bool(self.taken) and not self.taken.keys() <= self._ledger.read().lenders.keys()

    def find(self, program: Program) -> Lender | None:
        """What it would start from, unless this key's own build is of that very program."""
        contents = self._ledger.read()
        known = contents.programs.get(program.suffix)
        is_own = program.is_guess or known == program.factors or not contents.programs
        if self.is_on and not (contents.build and is_own):
            with self._restorer.or_give_up():
                return self.lenders.of(program, needs_all=self._settings.needs_snapshot)
        return None

    def prefetch(self, program: Program) -> Outcome:
        """While it imports its framework."""
        if lender := self.find(program):
            with self._restorer.or_give_up():
                return self.take(lender)
        return Outcome.NEVER

    def lenders_of(self, program: Program) -> list[Manifest]:
        """Those taken so far whose models are its own: another script's say nothing of them."""
        return [each.manifest for each in self.taken.values() if is_of(each.manifest, program)]

    def adopt_checkouts(self, program: Program) -> None:
        """A borrowed proof holds for the commits that it was made with."""
        if lenders := self.lenders_of(program):
            later = [each for manifest in reversed(lenders) for each in manifest.checkouts]
            self._ledger.amend(lent_checkouts=merged((), later))

    def seek(self, lookup: Lookup) -> None:
        """Take what the index leads to."""
        if self.is_on:
            with self._restorer.or_give_up():
                self._follow(lookup, tuple(self.index.read(lookup.name)))

    def obtain(self, lookup: Lookup, *, may_wait: bool) -> str:
        """Seek it; or else say who is compiling it; or else tell the index that this key will."""
        if not self.is_on:
            return ""
        with self._restorer.or_give_up():
            pointers = tuple(self.index.read(lookup.name))
            # In this order, since a holder publishes before it lets go.
            holder = next(filter(None, map(self._holder, pointers * may_wait)), "")
            if self._follow(lookup, pointers):
                return ""
            if holder or self._claim(lookup.name, pointers) or not may_wait:
                return holder
            return "another run"
        return ""

    def take(self, lender: Lender) -> Outcome:
        """LATER if a neighbour is building."""
        from warmstart.snapshot.moving import Move  # a hit does not pay for its imports

        started, ledger, manifest = time.monotonic(), self._ledger, lender.manifest
        workspace, snapshots = ledger.workspace, self._snapshots.of(manifest.key)
        move = Move(manifest.workspace, str(workspace.path), lender.folders, lender.without_cpu)
        with self._restorer.alone_on_host():
            contents = ledger.read()
            keeps_names = all(old == new for old, new in lender.folders.items())
            if lender.snapshot.name == contents.snapshot and keeps_names:
                return Outcome.DONE
            if lender.id in contents.lenders:
                self.taken = {**self.taken, lender.id: lender}
                return Outcome.DONE
            if lender.snapshot in self._restorer.unusable:
                return Outcome.NEVER
            if not ledger.may_borrow():
                return Outcome.LATER
            try:
                download, slowest = snapshots.open(lender.snapshot), self._restorer.slowest
                with workspace.files.unpacked(download, slowest, move) as (staging, files):
                    outcome = ledger.add_borrowed(
                        staging, files, manifest, lender.id, snapshots.store.location
                    )
            except Missing:
                return Outcome.NEVER
            except Unusable as reason:
                self._restorer.pass_over(lender.snapshot, reason)
                return Outcome.NEVER
        if outcome is Outcome.DONE:
            self.taken = {**self.taken, lender.id: lender}
            self._tell(lender, len(files), started)
        return outcome

    def take_again(self) -> None:
        """What a cleaner or a crash has taken."""
        gone = [id for id, lender in self.taken.items() if self.take(lender) is Outcome.NEVER]
        self.taken = {id: lender for id, lender in self.taken.items() if id not in gone}

    def note_use(self, lender: Lender) -> None:
        self._snapshots.of(lender.manifest.key).note_use(lender.snapshot)

    def _follow(self, lookup: Lookup, pointers: tuple[Pointer, ...]) -> bool:
        before = self._ledger.version
        for pointer in pointers:
            for lender in self.lenders.with_code(lookup.name, pointer, lookup.program):
                if lender.manifest.key == self._snapshots.key:
                    self._restorer.restore_if_later(lender.snapshot, lender.manifest)
                if self._ledger.version == before and len(self.taken) < _MOST_LENDERS:
                    self.take(lender)
                if self._ledger.version != before:
                    return True
        return False

    def _claim(self, name: str, over: tuple[Pointer, ...]) -> bool:
        """False if another run was quicker. Only the first time, since that one may have died."""
        is_free = self._settings.publishes and not self._settings.strict
        if not is_free or name in self.claimed or (name, over) in self._outbid:
            return True
        generation = int((self._ledger.read().snapshot or "0").partition("-")[0])
        with contextlib.suppress(StoreError):  # a store that only refuses writes can still lend
            pointer = Pointer(self._snapshots.key, generation, self._lease.term)
            if not self.index.claim(name, pointer, over):
                self._outbid.add((name, over))
                return False
            self.claimed.add(name)
        return True

    def _holder(self, pointer: Pointer) -> str:
        if not (pointer.term and pointer.key.isalnum()) or pointer.key == self._snapshots.key:
            return ""
        store = self._snapshots.store
        lease = self._watched.setdefault(
            pointer.key, Lease(store, pointer.key, "", read_only=True, clock=self._clock)
        )
        return lease.holder if lease.lasts(pointer.term) else ""

    def _tell(self, lender: Lender, files: int, started: float) -> None:
        memory.give_back()
        seconds, snapshot = round(time.monotonic() - started, 3), lender.snapshot
        self._report.borrowed.append(Transfer(snapshot.name, snapshot.size, files, seconds))
        self._report.note_span("borrowing", started)
        caches = ", ".join(lender.caches) or "the proof"
        source = f"snapshot {snapshot} ({size(snapshot.size)}, {plural(files, 'file')})"
        how = f"; it differs in: {brief(lender.differences)}" * bool(lender.differences)
        self._report.tell("borrowed", f"borrowed {caches} from {source} in {seconds:.1f} s{how}")
