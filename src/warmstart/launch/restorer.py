"""Brings the store's best snapshot into the workspace."""

import contextlib
import errno
import shutil
import tempfile
import threading
import time
from pathlib import Path

from warmstart.console import plural, size
from warmstart.errors import cause
from warmstart.launch import memory
from warmstart.launch.context import Context
from warmstart.launch.errands import Errands
from warmstart.launch.locks import locked
from warmstart.launch.report import Transfer
from warmstart.snapshot.manifest import Damaged, Unusable
from warmstart.snapshot.shelf import Snapshot
from warmstart.store.interface import Missing, StoreError

# A snapshot vanishes when its successor is published; that rarely happens twice in one restore.
_LISTINGS = 3
# Bytes a second. Below this, a run that is free to compile does better to.
_SLOWEST = 500e3
# One run downloads for the whole host. If it takes longer it may be stopped, and this one tries.
_NEIGHBOUR_PATIENCE = 60.0


class Restorer:
    def __init__(self, context: Context, errands: Errands) -> None:
        self._settings = context.plan.settings
        self._errands = errands
        self._noun = context.noun
        self._shelf = context.shelf
        self._workspace = context.workspace
        self._ledger = context.ledger
        self._report = context.report
        self.unusable: set[Snapshot] = set()
        self.damaged: set[Snapshot] = set()
        self.store_failed = False
        # Then the store is not used at all, or only as the run's job has agreed.
        self.is_off = self._settings.plain or context.plan.member.has_peers
        self.found = False  # the workspace holds a snapshot, whichever run on this host fetched it
        self.done = threading.Event()

    def start(self) -> None:
        """The first restore runs beside the command's imports."""
        threading.Thread(target=self._first, daemon=True).start()

    def refresh(self) -> None:
        """Restore the best snapshot, unless the workspace holds it. Failure is only a miss."""
        if self.store_failed or self.is_off or self._settings.force:
            return
        try:
            has_one = self.catch_up(prefer_proven=self._settings.strict)
            if has_one and not (self.found or self._report.published):
                self.found = True
                self._errands.note_use()
        except StoreError as error:
            self.give_up(error)
        except OSError as error:
            self.give_up(f"cannot restore into {self._workspace.path} ({cause(error)})")

    def give_up(self, reason: object) -> None:
        """A store that has failed once holds up this start no more."""
        self.store_failed = True
        fallback = "using this host's copy" if self._ledger.version else "compiling locally"
        no_fallback = self._settings.strict and not self._ledger.version
        self._report.warn(str(reason) if no_fallback else f"{reason}; {fallback}")

    def catch_up(self, *, prefer_proven: bool = False) -> bool:
        """Returns whether the store has a usable snapshot."""
        for _ in range(_LISTINGS):
            with contextlib.suppress(Missing):
                listed = self._shelf.list()
                rounds = (True, False) if prefer_proven and len(listed) > 1 else (False,)
                return any(
                    snapshot not in self.unusable and self._try(snapshot, only_proven)
                    for only_proven in rounds
                    for snapshot in listed
                )
        return False

    def restore(self, snapshot: Snapshot) -> bool:
        """That very one."""
        return (
            self._try(snapshot, only_proven=False) and self._ledger.read().snapshot == snapshot.name
        )

    def _first(self) -> None:
        try:
            self.refresh()
            if not (self.store_failed or self._settings.plain or self._settings.trusted):
                self._warn_if_open()
        finally:
            self.done.set()

    def _warn_if_open(self) -> None:
        store = self._shelf.store
        with contextlib.suppress(StoreError):
            if store.is_world_writable():
                self._report.warn(
                    f"anyone can write to {store.location}, and so run code in this command; "
                    "narrow its mode, or use --sign and --trust"
                )

    def _try(self, snapshot: Snapshot, only_proven: bool) -> bool:
        """False if the next best should be tried."""
        started, location = time.monotonic(), self._shelf.store.location
        with locked(self._workspace.path / "restore.lock", patience=_NEIGHBOUR_PATIENCE):
            state = self._ledger.read()
            if state.snapshot == snapshot.name and self._ledger.is_whole(state):
                if state.store != location:
                    self._ledger.settle({}, snapshot.name, location)
                return state.proven or not only_proven
            try:
                download = self._shelf.open(snapshot)
                manifest = download.manifest
                if only_proven and not manifest.proven:
                    return False
                if not self._ledger.accepts(manifest):
                    return True
                if manifest.size > shutil.disk_usage(self._workspace.path).free:
                    raise OSError(errno.ENOSPC, f"No room for {size(manifest.size)}")
                with tempfile.TemporaryDirectory(dir=self._workspace.scratch) as staging:
                    slowest = 0.0 if self._settings.needs_snapshot else _SLOWEST
                    unpacked = Path(staging), download.unpack(Path(staging), slowest)
                    if not self._ledger.install(*unpacked, manifest, snapshot.name, location):
                        return True
            except Unusable as reason:
                self.unusable.add(snapshot)
                if isinstance(reason, Damaged):
                    self.damaged.add(snapshot)
                self._report.warn(f"passing over snapshot {snapshot}: {reason}")
                return False
        memory.give_back()
        seconds = round(time.monotonic() - started, 3)
        self._report.restored.append(
            Transfer(snapshot.name, snapshot.size, manifest.files, seconds)
        )
        files = plural(manifest.files, "file")
        self._report.tell(
            f"restored {self._noun}",
            f"restored {self._noun} {snapshot} ({size(snapshot.size)}, {files}) in {seconds:.1f} s",
        )
        return True
