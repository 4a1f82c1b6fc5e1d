"""Which files of a workspace are known to be whole, and where they came from.

Files are *sealed* by a restore, or by a run when no compiler on this host is writing: their
digests go into `state.json`. Nothing else is published. A file that is no longer as it was sealed
is *lost*: it is removed, and nothing is published until it is back.
"""

import enum
import math
import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from warmstart.errors import WarmstartError
from warmstart.probe.supervisor import WRITES
from warmstart.snapshot.manifest import Manifest
from warmstart.workspace import damage, record
from warmstart.workspace.damage import SAVING, Explains
from warmstart.workspace.directory import BUILDING, PRIVATE, UNSEALED, Workspace
from warmstart.workspace.files import File
from warmstart.workspace.occupancy import flags_of, has_builder, is_idle
from warmstart.workspace.record import Contents, Work
from warmstart.workspace.state_file import StateFile

# A killed run's processes live a moment longer, and a live run's test of the C++ compiler ends.
_ROLLBACK_PATIENCE = 2.0


class Outcome(enum.Enum):
    DONE = enum.auto()
    LATER = enum.auto()  # another run is in the way
    NEVER = enum.auto()


class Ledger:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._disk, self._files = workspace.disk, workspace.files
        self._state, self._reentered_at = StateFile(workspace.disk), -math.inf
        self.in_use = False  # this run's command has read from the cache

    @property
    def version(self) -> str:
        """Changes whenever files are sealed. It is empty until the first time."""
        return self._disk.read("version").decode(errors="replace")

    def read(self) -> Contents:
        return self._state.read()

    def recover(self, *, keeps_part: bool) -> None:
        """Before a run's command starts. Since the last one, the host may have crashed."""
        with self.workspace.exclusively():
            if (paths := self.read().guarded) and is_idle(self.workspace):
                self._files.usage.reset(paths)
        self.check(lambda _path, _when: False)
        self.roll_back(is_arriving=not self.workspace.is_plain)
        with self.workspace.exclusively():
            contents = self.read()
            if contents.lost and not keeps_part and is_idle(self.workspace):
                self.empty()  # half of an artifact may be worse than none
            elif contents.has_code != bool(self.version):
                self._write(contents, is_news=True)

    def check(
        self, explains: Explains, *, is_compiling: bool = False, insists: bool = False
    ) -> bool:
        """Remove what is not as it was sealed. Returns whether it has found any.

        Amid a write, a file may be empty or gone for a moment. Only if it `insists` is that lost.
        """
        if not self.workspace.is_intact:
            if not self.workspace.enter():
                raise PermissionError("another user has taken it")
            self._reentered_at = self._disk.now()
            if is_compiling:  # with no lock and no record, now that the cleaner has them
                self._taint()
                self.workspace.flag(UNSEALED)
        contents = self.read()
        has_record = not self._state.is_lost
        if has_record and not damage.changed(self.workspace, contents, contents.guarded):
            return False
        # A neighbour may have been moving files in.
        with self.workspace.exclusively(), self.workspace.without_writers(0) as is_quiet:
            contents = self.read()
            is_amid_write = not (is_quiet or insists)
            found = damage.drop(self.workspace, contents, explains, is_amid_write=is_amid_write)
            self._write(contents, is_news=contents.has_code != bool(self.version))
            return found

    def roll_back(self, *, is_arriving: bool = False) -> None:
        """Remove what killed runs left, unless live ones have unsealed work among it."""
        workspace = self.workspace
        with workspace.exclusively():
            contents = self.read()
            is_unsure = is_arriving and self._files.paths() - contents.files.keys()
            neighbours = workspace.neighbours()
            writers = {each.is_alive for each in neighbours if UNSEALED in each.flags}
            is_due = False in writers or (is_unsure and is_idle(workspace, neighbours))
            if is_due or self._disk.names(WRITES):
                if True in writers or workspace.has_flag(UNSEALED):
                    return
                with workspace.without_writers(_ROLLBACK_PATIENCE) as is_quiet:
                    if not (is_quiet and (is_due or self._disk.names(WRITES))):
                        return
                    known = contents.files.keys() | contents.unshared
                    self._files.remove(self._files.paths() - known)
                    if damage.drop(workspace, contents, None):
                        self._write(contents)
                    for name in self._disk.names(WRITES):
                        self._disk.remove(f"{WRITES}/{name}")
            for each in neighbours:
                if not each.is_alive:
                    self._disk.remove(each.folder)

    def seal(self, work: Work, explains: Explains) -> Outcome:
        """Vouch for the cache as it is. After a kill that is never possible, until a rollback."""
        workspace = self.workspace
        for path in self._files.paths():
            self._files.look(path)  # so that the locks are not held while files are read
        with workspace.exclusively(), workspace.without_writers(0) as is_quiet:
            neighbours = workspace.neighbours()
            was_killed = any(not each.is_alive and UNSEALED in each.flags for each in neighbours)
            if was_killed or (is_quiet and self._disk.names(WRITES)):
                self._taint()
                workspace.flag(UNSEALED, False)  # which would hold up the rollback
                return Outcome.NEVER
            # After a cleaner, neighbours that are compiling take a moment to show it again.
            if not is_quiet or self._disk.now() < self._reentered_at + SAVING:
                return Outcome.LATER
            contents = self.read()
            damage.drop(workspace, contents, explains)
            is_mixed = any(UNSEALED in each.flags for each in neighbours)
            is_mixed |= self._disk.modified(UNSEALED) is not None
            if any({PRIVATE, UNSEALED} <= {*each.flags} for each in neighbours):
                work = msgspec.structs.replace(work, is_shareable=lambda _: False)
            is_news = record.note_seal(contents, self._files, work, is_mixed=is_mixed)
            if contents != self.read():
                self._write(contents, is_news=is_news)
            workspace.flag(UNSEALED, False)
            self._disk.remove(UNSEALED)
            for each in neighbours:
                self._disk.remove(f"{each.folder}/{UNSEALED}")
            return Outcome.DONE

    def prune(self, compiles: frozenset[str], store: str) -> None:
        """After the last seal of a run that made those compiles."""
        with self.workspace.exclusively():
            contents = self.read()
            is_free = contents.store == store and is_idle(self.workspace)
            if is_free and (unused := record.note_prune(contents, self._files, compiles)):
                self._write(contents, is_news=True)
                self._files.remove(unused)

    def give_back(self) -> None:
        """Remove what earlier runs have borrowed, unless a command is using the workspace."""
        with self.workspace.exclusively():
            contents = self.read()
            if (paths := contents.borrowed) and is_idle(self.workspace):
                contents.borrowed, contents.lenders = set(), {}
                contents.unshared -= paths
                self._files.remove(paths)
                self._write(contents, is_news=True)

    def begin_build(self, version: str) -> bool:
        """False if the cache is no longer that version, and the compiler should look again."""
        with self.workspace.exclusively():
            if is_same := self.version == version:
                self.workspace.flag(BUILDING)
            return is_same

    def accepts(self, manifest: Manifest, snapshot: str) -> Outcome:
        with self.workspace.exclusively():
            return self._accepts(manifest, snapshot, self.read())

    def install(
        self,
        staging: Path,
        files: Mapping[str, File],
        manifest: Manifest,
        snapshot: str,
        store: str,
    ) -> Outcome:
        """Move a verified snapshot's files into place."""
        with self.workspace.exclusively():
            contents = self.read()
            if (outcome := self._accepts(manifest, snapshot, contents)) is not Outcome.DONE:
                return outcome
            # A repair goes ahead beside a builder. Any other restore, only if that one is stopped.
            is_repair, neighbours = contents.snapshot == snapshot, self.workspace.neighbours()
            if not is_repair and any(e.is_alive and BUILDING in e.flags for e in neighbours):
                self._taint()  # its work belongs to no build now
            was_unsealed = self.workspace.has_flag(UNSEALED)
            self.workspace.flag(UNSEALED)
            if not is_repair and contents.build not in (None, manifest.build):
                self._write(contents := Contents(), is_news=True)
                self._files.remove(self._files.paths())
            whole = contents.files.keys() & files.keys() if is_repair else set()
            self._files.move_in(staging, leaving=whole)
            now = self._disk.now()
            for path in files.keys() - whole:
                contents.seals[path] = files[path].digest, now
                contents.files[path] = files[path].stamp
                contents.secrets.pop(path, None)
            record.note_restore(contents, {*files}, manifest, snapshot)
            contents.store = store
            self._write(contents, is_news=True)
            self.workspace.flag(UNSEALED, was_unsealed)
            return Outcome.DONE

    def may_borrow(self) -> bool:
        """Not while a neighbour builds: its ranks must all find the same."""
        with self.workspace.exclusively():
            return not has_builder(self.workspace)

    def add_borrowed(
        self, staging: Path, files: Mapping[str, File], manifest: Manifest, lender: str, store: str
    ) -> Outcome:
        """Move in those of another snapshot's verified files that the cache lacks."""
        with self.workspace.exclusively():
            if has_builder(self.workspace):
                return Outcome.LATER
            contents, was_unsealed = self.read(), self.workspace.has_flag(UNSEALED)
            present = self._files.present(files) | (contents.guarded | contents.lost) & {*files}
            self.workspace.flag(UNSEALED)
            self._files.move_in(staging, leaving=present)
            for path in (new := files.keys() - present):
                contents.seals[path] = files[path].digest, self._disk.now()
            share = sum(files[path].stamp[0] for path in new) / max(manifest.size, 1)
            earlier = contents.borrowed_seconds if contents.borrowed else 0.0
            contents.borrowed_seconds = earlier + manifest.compile_seconds * share
            contents.borrowed |= new
            contents.unshared |= new
            contents.lenders[lender] = store
            record.note_redone(contents, manifest.redone)
            self._write(contents, is_news=bool(new))
            self.workspace.flag(UNSEALED, was_unsealed)
            return Outcome.DONE

    def settle(self, published: Contents, snapshot: str | None, store: str) -> None:
        """Record that those files need no publishing, as they are in `snapshot` or a later one."""
        with self.workspace.exclusively():
            contents = self.read()
            contents.snapshot, contents.store = snapshot, store
            if contents.files == published.files:
                contents.unpublished = False
                contents.new_compiles, contents.new_files = set(), set()
            self._write(contents)

    def amend(self, **fields: object) -> None:
        with self.workspace.exclusively():
            self._write(msgspec.structs.replace(self.read(), **fields))

    def start_afresh(self) -> None:
        with self.workspace.exclusively():
            if not self.workspace.is_alone():
                raise WarmstartError(
                    f"another run is using {self.workspace.path}, so no pass can start afresh; "
                    "stop it, or compile on another host"
                )
            self.empty()

    def empty(self) -> None:
        """Call it `exclusively`, and alone."""
        self._state.forget()
        self.workspace.empty()

    def _accepts(self, manifest: Manifest, snapshot: str, contents: Contents) -> Outcome:
        """Two builds are never merged: another replaces ours only if no one has used ours yet."""
        if snapshot == contents.snapshot:
            return Outcome.DONE
        live = [each for each in self.workspace.neighbours() if each.is_alive]
        flags = flags_of(live)
        if contents.build not in (None, manifest.build) and (live or self.in_use):
            return Outcome.NEVER
        if BUILDING in flags or self.workspace.has_flag(BUILDING):
            return Outcome.LATER
        is_begun = not contents.build and (UNSEALED in flags or self.workspace.has_flag(UNSEALED))
        return Outcome.NEVER if is_begun else Outcome.DONE

    def _taint(self) -> None:
        self._disk.make(WRITES)
        self._disk.touch(f"{WRITES}/killed")

    def _write(self, contents: Contents, *, is_news: bool = False) -> None:
        self._state.write(contents)
        if is_news:
            self._disk.write("version", os.urandom(8).hex().encode() * contents.has_code)
