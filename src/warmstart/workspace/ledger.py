"""Which files of a workspace are known to be whole, and where they came from.

Files are *sealed* by a restore, or by a run when no compiler on this host is writing: their
digests go into `state.json`. Nothing else is published. A file that is no longer as it was sealed
is *lost*: it is removed, and nothing is published until it is back.
"""

import enum
import math
import os
from collections.abc import Mapping

import msgspec

from warmstart.errors import WarmstartError
from warmstart.probe.writes import PRIVATE, WRITES
from warmstart.workspace import damage, leftovers, record
from warmstart.workspace.damage import SAVING, Explains
from warmstart.workspace.directory import BUILDING, UNSEALED, Neighbour, Workspace
from warmstart.workspace.files import File
from warmstart.workspace.occupancy import has_builder, is_idle
from warmstart.workspace.privacy import must_withhold
from warmstart.workspace.record import Contents, Work
from warmstart.workspace.state_file import StateFile
from warmstart.workspace.usage import whole_artifacts

# A killed run's processes live a moment longer, and a live run's test of the C++ compiler ends.
_ROLLBACK_PATIENCE = 2.0


class Outcome(enum.Enum):
    DONE = enum.auto()
    LATER = enum.auto()  # another run is in the way
    NEVER = enum.auto()  # nothing was done, and another try would be no use


class Ledger:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._disk, self._files = workspace.disk, workspace.files
        self._state, self._reentered_at = StateFile(workspace.disk), -math.inf
        self.in_use = False  # this run's command has read from the cache

    @property
    def version(self) -> str:
        """It changes when a lookup may find something new. Empty if there is no code."""
        return self._disk.read("version").decode(errors="replace")

    def read(self) -> Contents:
        return self._state.read()

    def write(self, contents: Contents, *, is_news: bool = False) -> None:
        """Call it `exclusively`."""
        self._state.write(contents)
        if is_news:
            self._disk.write("version", os.urandom(8).hex().encode() if contents.has_code else b"")

    def recover(self, *, keeps_incomplete: bool) -> None:
        """Before a run's command starts. Since the last one, the host may have crashed."""
        with self.workspace.exclusively():
            has_lost_record = self._state.is_unreadable and not self.workspace.is_plain
            if has_lost_record and self._files.paths() and is_idle(self.workspace):
                leftovers.doubt_everything(self._disk)
            if (paths := self.read().guarded) and is_idle(self.workspace):
                self._files.usage.reset(paths)
        self.check(lambda _path, _when: False)
        self.roll_back(is_arriving=not self.workspace.is_plain)
        with self.workspace.exclusively():
            contents = self.read()
            if contents.lost and not keeps_incomplete and is_idle(self.workspace):
                self.empty()  # half of an artifact may be worse than none
            elif contents.has_code != bool(self.version):
                self.write(contents, is_news=True)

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
                leftovers.doubt_everything(self._disk)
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
            self.write(contents, is_news=contents.has_code != bool(self.version))
            return found

    def roll_back(self, *, is_arriving: bool = False) -> None:
        """Remove what may be half written, unless a live run has unsealed work among it."""
        workspace = self.workspace
        with workspace.exclusively():
            contents, neighbours = self.read(), workspace.neighbours()
            unsealed = [each for each in neighbours if UNSEALED in each.flags]
            has_unsealed = is_arriving and (
                self._files.paths() - contents.files.keys() or self._disk.modified(PRIVATE)
            )
            is_due = (
                any(not each.is_alive for each in unsealed)
                or contents.doubted
                or (has_unsealed and is_idle(workspace, neighbours))
            )
            if is_due or self._disk.names(WRITES):
                if any(each.is_alive for each in unsealed) or workspace.has_flag(UNSEALED):
                    return
                with workspace.without_writers(_ROLLBACK_PATIENCE) as is_quiet:
                    if not (is_quiet and (is_due or self._disk.names(WRITES))):
                        return
                    self._clear_leftovers(contents, neighbours)
            for each in neighbours:
                if not each.is_alive:
                    if PRIVATE in each.flags and self._unsealed_paths():
                        self._disk.touch(PRIVATE)
                    self._disk.remove(each.folder)

    def clear_up_after_kill(self) -> None:
        """Roll back a dead neighbour's leftovers, before this run's next compile joins them."""
        runs = self._disk.names("runs")
        if len(runs) > 1 and any(self._disk.modified(f"runs/{each}/{UNSEALED}") for each in runs):
            with self.workspace.exclusively():
                has_dead = any(not each.is_alive for each in self.workspace.neighbours())
            if has_dead:
                self.roll_back()

    def seal(self, work: Work, explains: Explains) -> Outcome:
        """Vouch for the cache as it is. NEVER if a kill leaves nothing new to vouch for."""
        workspace = self.workspace
        self._look_at_all(self.read())  # so that the locks are not held while files are read
        with workspace.exclusively(), workspace.without_writers(0) as is_quiet:
            neighbours = workspace.neighbours()
            unsealed = [each for each in neighbours if UNSEALED in each.flags]
            interrupted = leftovers.interrupted_writes(self._disk) if is_quiet else []
            is_hopeless = leftovers.ALWAYS in interrupted or (interrupted and work.is_part)
            if is_hopeless or any(not each.is_alive for each in unsealed):
                leftovers.doubt_everything(self._disk)
                workspace.flag(UNSEALED, False)  # which would hold up the rollback
                return Outcome.NEVER
            # After a cleaner, neighbours that are compiling take a moment to show it again.
            if not is_quiet or self._disk.now() < self._reentered_at + SAVING:
                return Outcome.LATER

            contents = self.read()
            damage.drop(
                workspace,
                contents,
                explains,
                is_cut_short=lambda when: leftovers.is_within(when, interrupted),
            )
            self._note_doubts(contents, interrupted)
            if interrupted:  # it cannot tell which of its compiles were finished
                work = msgspec.structs.replace(work, compiles=frozenset())
            if must_withhold(workspace, neighbours, work.secrets):
                work = msgspec.structs.replace(work, is_shareable=lambda _: False)
            is_mixed = bool(unsealed or interrupted) or self._disk.modified(UNSEALED) is not None
            found = self._look_at_all(contents)
            is_news = record.note_seal(contents, self._files, found, work, is_mixed=is_mixed)
            if contents != self.read():
                self.write(contents, is_news=is_news)

            leftovers.forget_writes(self._disk)
            self._clear_flags(neighbours)
            return Outcome.NEVER if interrupted and not contents.unpublished else Outcome.DONE

    def seal_finished(self, work: Work) -> Outcome:
        """Amid a compile: vouch for the artifacts that were whole before any open write began.

        LATER if anything is in doubt. It leaves all of that to `seal`.
        """
        workspace = self.workspace
        self._look_at_all(self.read())  # so that the lock is not held while files are read
        with workspace.exclusively():
            contents, writes = self.read(), leftovers.interrupted_writes(self._disk)
            neighbours = workspace.neighbours()
            unsealed = [each for each in neighbours if UNSEALED in each.flags]
            if not writes or leftovers.ALWAYS in writes or any(not e.is_alive for e in unsealed):
                return Outcome.LATER
            if must_withhold(workspace, neighbours, work.secrets):
                return Outcome.LATER
            found = self._look_at_all(contents)
            digests = {path: file.digest for path, file in found.items()}
            if any(digests.get(path) != seal[0] for path, seal in contents.seals.items()):
                return Outcome.LATER
            new = found.keys() - contents.seals.keys()
            unfinished = leftovers.written_within(workspace, new, [(min(writes)[0], math.inf)])
            unfinished |= leftovers.unwatched(workspace, new)
            if not new - unfinished:
                return Outcome.LATER
            found = {path: file for path, file in found.items() if path not in unfinished}
            is_mixed = bool(unsealed) or self._disk.modified(UNSEALED) is not None
            is_news = record.note_seal(contents, self._files, found, work, is_mixed=is_mixed)
            self.write(contents, is_news=is_news)
            return Outcome.DONE

    def leave(self, secrets: Mapping[str, str]) -> None:
        """As a run ends. What it could not seal is left to whichever run seals next."""
        workspace = self.workspace
        is_private, has_compiled = workspace.has_flag(PRIVATE), workspace.has_flag(UNSEALED)
        if not (is_private or has_compiled):
            return
        with workspace.exclusively():
            paths = self._unsealed_paths()
            if paths and (is_private or self._files.search(paths, secrets)):
                self._disk.touch(PRIVATE)
            if has_compiled:
                self._disk.touch(UNSEALED)
            workspace.flag(UNSEALED, False)
            workspace.flag(PRIVATE, False)

    def prune(self, compiles: frozenset[str], store: str) -> None:
        """After the last seal of a run that made those compiles."""
        with self.workspace.exclusively():
            contents = self.read()
            is_free = contents.store == store and is_idle(self.workspace)
            if is_free and record.note_prune(contents, self._files, compiles):
                self.write(contents)

    def give_back(self) -> None:
        """Remove what earlier runs have borrowed, unless a command is using the workspace."""
        with self.workspace.exclusively():
            contents = self.read()
            if (paths := set(contents.borrowed)) and is_idle(self.workspace):
                contents.forget(paths)
                contents.lenders = {}
                self._files.remove(paths)
                self.write(contents, is_news=True)

    def begin_build(self, version: str) -> bool:
        """False if the cache is no longer that version, and the compiler should look again."""
        with self.workspace.exclusively():
            if is_same := self.version == version:
                self.workspace.flag(BUILDING)
            return is_same

    def has_builder(self) -> bool:
        with self.workspace.exclusively():
            return has_builder(self.workspace)

    def settle(self, published: Contents, snapshot: str | None, store: str) -> None:
        """Record that those files need no publishing, as they are in `snapshot` or a later one."""
        with self.workspace.exclusively():
            contents = self.read()
            contents.snapshot, contents.store = snapshot, store
            if contents.files == published.files:
                contents.unpublished = False
                contents.new_compiles, contents.new_files = set(), set()
            self.write(contents)

    def amend(self, **fields: object) -> None:
        with self.workspace.exclusively():
            self.write(msgspec.structs.replace(self.read(), **fields))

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

    def _look_at_all(self, contents: Contents) -> dict[str, File]:
        paths = self._files.paths() - contents.doubted.keys()
        return {path: file for path in paths if (file := self._files.look(path))}

    def _clear_flags(self, neighbours: list[Neighbour]) -> None:
        """After a seal, which has taken every run's files. A live run stays private if it was."""
        self.workspace.flag(UNSEALED, False)
        self._disk.remove(UNSEALED)
        # A fresh mark stays, since the daemon that made it may be about to save its code.
        if (marked := self._disk.modified(PRIVATE)) and marked + SAVING < self._disk.now():
            self._disk.remove(PRIVATE)
        for each in neighbours:
            if each.is_alive:
                self._disk.remove(f"{each.folder}/{UNSEALED}")
            else:
                self._disk.remove(f"{each.folder}/{PRIVATE}")

    def _unsealed_paths(self) -> set[str]:
        contents = self.read()
        return contents.unsealed(self._look_at_all(contents))

    def _note_doubts(self, contents: Contents, interrupted: list[leftovers.Period]) -> None:
        """A live command may be using such files, so they stay until a rollback."""
        if not (interrupted or contents.doubted):
            return
        # Damage to the others has been dropped already.
        rewritten = damage.changed(self.workspace, contents, contents.unshared - contents.borrowed)
        unsealed = self._files.paths() - (contents.seals.keys() - rewritten.keys())
        times = {path: file.changed for path in unsealed if (file := self._files.look(path))}
        earlier = [path for path, when in contents.doubted.items() if times.get(path) == when]
        doubted = whole_artifacts(earlier, unsealed)
        doubted |= leftovers.cut_short(self.workspace, unsealed, interrupted)
        contents.doubted = {path: times[path] for path in doubted & times.keys()}

    def _clear_leftovers(self, contents: Contents, neighbours: list[Neighbour]) -> None:
        """The finished ones stay on this host: no run is left to vouch for them to others."""
        workspace, before = self.workspace, self.read()
        unsealed = self._files.paths() - contents.files.keys() - contents.unshared
        interrupted = leftovers.interrupted_writes(self._disk)
        crashes = leftovers.crashes(self._disk, neighbours)
        suspect = leftovers.cut_short(workspace, unsealed, interrupted)
        suspect |= leftovers.written_within(workspace, unsealed, crashes)
        suspect |= leftovers.unwatched(workspace, unsealed)
        suspect |= whole_artifacts(contents.doubted, unsealed)
        self._files.remove(suspect)
        damage.drop(workspace, contents, None)
        for path in unsealed - suspect:
            if file := self._files.look(path):
                contents.unshared.add(path)
                contents.seals[path] = file.digest, file.changed
        contents.doubted = {}
        if contents != before:
            self.write(contents)
        leftovers.forget_writes(self._disk)
        self._disk.remove(PRIVATE)
