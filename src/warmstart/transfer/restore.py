"""Brings the store's snapshots into the workspace."""

import contextlib
import time
from collections.abc import Iterator

from warmstart.console import plural, size
from warmstart.errors import cause
from warmstart.identity.interpreter import is_bytecode
from warmstart.plan.settings import Settings
from warmstart.process import memory
from warmstart.report.report import Report, Transfer
from warmstart.snapshot.manifest import Damaged, Manifest, Unusable
from warmstart.snapshot.stored import Snapshot, Snapshots
from warmstart.store.interface import Missing, StoreError
from warmstart.workspace.ledger import Ledger, Outcome

# A snapshot vanishes when its successor is published; that rarely happens twice in one restore.
_LISTINGS = 3
# Bytes a second. Below this, a run that is free to compile does better to.
_SLOWEST = 500e3
# One run downloads for the whole host. If it takes longer it may be stopped, and this one tries.
_NEIGHBOUR_PATIENCE = 60.0


class Restorer:
    def __init__(
        self, snapshots: Snapshots, ledger: Ledger, settings: Settings, report: Report
    ) -> None:
        self.snapshots, self.ledger = snapshots, ledger
        self._settings, self._report = settings, report
        self.noun = "bytecode" if is_bytecode(ledger.workspace.key.factors) else "snapshot"
        self.unusable: set[Snapshot] = set()
        self.damaged: set[Snapshot] = set()
        self.store_failed = False
        self.slowest = 0.0 if settings.needs_snapshot else _SLOWEST
        self.shut_out: tuple[Snapshot, Manifest] | None = None  # by another build that is in use
        self.has_hit = False  # the workspace holds a snapshot, whichever run fetched it

    def refresh(self) -> Outcome:
        """Restore the best snapshot, unless the workspace holds it. Failure is only a miss."""
        if not (self.store_failed or self._settings.force):
            with self.or_give_up():
                return self.restore_best(prefer_proven=self._settings.strict)
        return Outcome.NEVER

    @contextlib.contextmanager
    def or_give_up(self) -> Iterator[None]:
        """A store that has failed once holds up this start no more."""
        try:
            yield
        except (StoreError, OSError) as error:
            self.store_failed, has_copy = True, bool(self.ledger.version)
            why = f"cannot restore into {self.ledger.workspace.path} ({cause(error)})"
            why = str(error) if isinstance(error, StoreError) else why
            fallback = "using this host's copy" if has_copy else "compiling locally"
            self._report.warn(
                why if self._settings.strict and not has_copy else f"{why}; {fallback}"
            )

    def restore_best(self, *, prefer_proven: bool = False) -> Outcome:
        """NEVER if the store has no usable snapshot. The workspace may keep a build of its own."""
        for _ in range(_LISTINGS):
            with contextlib.suppress(Missing):
                listed = self.list()
                for only_proven in (True, False) if prefer_proven and len(listed) > 1 else (False,):
                    for snapshot in listed:
                        if outcome := self.restore(snapshot, only_proven=only_proven):
                            return outcome if outcome is Outcome.LATER else Outcome.DONE
                break
        return Outcome.NEVER

    def catch_up(self, *, only_lost: bool = False) -> bool:
        """Take what the store has of this build, and the workspace lacks. False to try later."""
        own, listed = self.ledger.read().snapshot, self.list()
        for snapshot in sorted(listed, key=lambda each: each.name != own):
            contents = self.ledger.read()
            if not contents.lost and (only_lost or snapshot.name == own):
                continue
            with contextlib.suppress(Missing, Unusable):
                if snapshot.name != own:
                    manifest = self.snapshots.manifest(snapshot)
                    has_more = snapshot == listed[0] or {*manifest.compiles} - contents.compiles
                    if manifest.build != contents.build or not (has_more or contents.lost):
                        continue
                if self.restore(snapshot) is Outcome.LATER:
                    return False
        return True

    def restore_if_later(self, snapshot: Snapshot, manifest: Manifest) -> None:
        """If it is a generation of this workspace's own build, or there is none yet."""
        if self.ledger.read().build in (None, manifest.build):
            with contextlib.suppress(Missing):
                self.restore(snapshot)

    def list(self) -> list[Snapshot]:
        return [each for each in self.snapshots.list() if each not in self.unusable]

    def restore(self, snapshot: Snapshot, *, only_proven: bool = False) -> Outcome | None:
        """None if it is of no use, and the next best should be tried."""
        started, ledger, location = time.monotonic(), self.ledger, self.snapshots.store.location
        with self.alone_on_host():
            contents = ledger.read()
            if contents.snapshot == snapshot.name and not contents.lost:
                if contents.store != location:
                    ledger.amend(store=location)
                self.has_hit |= not self._report.published
                return None if only_proven and not contents.proven else Outcome.DONE
            try:
                if snapshot in self.unusable:
                    return None
                manifest = (download := self.snapshots.open(snapshot)).manifest
                if only_proven and not manifest.proven:
                    return None
                if (outcome := ledger.accepts(manifest, snapshot.name)) is Outcome.DONE:
                    with ledger.workspace.files.unpacked(download, self.slowest) as unpacked:
                        outcome = ledger.install(*unpacked, manifest, snapshot.name, location)
            except Unusable as reason:
                self.damaged |= {snapshot} if isinstance(reason, Damaged) else set()
                self.pass_over(snapshot, reason)
                return None
        self.shut_out = (snapshot, manifest) if outcome is Outcome.NEVER else None
        if outcome is Outcome.DONE:
            self.has_hit = True
            self.tell("restored", snapshot, manifest.files, started)
        return outcome

    def alone_on_host(self) -> contextlib.AbstractContextManager[bool]:
        return self.ledger.workspace.locked("restore.lock", _NEIGHBOUR_PATIENCE)

    def pass_over(self, snapshot: Snapshot, reason: Unusable) -> None:
        self.unusable.add(snapshot)
        self._report.warn(f"passing over snapshot {snapshot}: {reason}")

    def tell(self, verb: str, snapshot: Snapshot, files: int, started: float) -> None:
        memory.give_back()
        seconds, report = round(time.monotonic() - started, 3), self._report
        if self.noun == "snapshot":
            transfers = report.restored if verb == "restored" else report.published
            transfers.append(Transfer(snapshot.name, snapshot.size, files, seconds))
        doing = "restoring" if verb == "restored" else "publishing"
        report.note_span(doing if self.noun == "snapshot" else f"{doing} {self.noun}", started)
        what = f"{self.noun} {snapshot} ({size(snapshot.size)}, {plural(files, 'file')})"
        report.tell(f"{verb} {self.noun}", f"{verb} {what} in {seconds:.1f} s")
