"""Which files of a workspace are known to be whole, and where they came from.

Files are *sealed* by a restore, or by a run when no compiler on this host is writing: their
digests go into `state.json`. Nothing else is published. A file that is no longer as it was sealed
is *lost*: it is removed, and nothing is published until it is back.
"""

import enum
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import msgspec
from blake3 import blake3

from warmstart.errors import WarmstartError
from warmstart.probe.supervisor import WRITES
from warmstart.snapshot.contents import Stamp
from warmstart.snapshot.manifest import Manifest
from warmstart.workspace.directory import ACTIVE, BUILDING, SOCKET, UNSEALED, Neighbour, Workspace
from warmstart.workspace.files import File

# A killed run's processes live a moment longer, and a live run's test of the C++ compiler ends.
_ROLLBACK_PATIENCE = 2.0
# A compiler saves what it has built soon after its hook has seen it end.
SAVING = 2.0

# Whether this run's compilers account for a change to that path, at that time of day.
Explains = Callable[[str, float], bool]


class Contents(msgspec.Struct, kw_only=True):
    """The first release reads and writes this too, and drops the fields that it does not know."""

    build: str | None = None
    snapshot: str | None = None  # the last that was restored or published
    store: str | None = None  # and where it was
    store_id: str = ""
    unpublished: bool = False  # sealed files go beyond that snapshot
    proven: bool = False
    pulled: bool = False  # so a strict run may use it, whichever store it is given
    source_digests: bool = False  # the compilers' keys hold them
    models: set[tuple[str, str]] = set()
    compiles: set[str] = set()
    new_compiles: set[str] = set()  # those of them that are in no snapshot yet
    compile_seconds: float = 0.0
    files: dict[str, Stamp] = {}
    new_files: set[str] = set()
    unshared: set[str] = set()  # other files, which serve this host and are never published
    seals: dict[str, tuple[str, float]] = {}  # for both kinds: a digest, and as of when
    lost: set[str] = set()
    secrets: dict[str, set[str]] = {}  # sealed files that hold any, and the settings' names


class Work(msgspec.Struct, frozen=True, kw_only=True):
    """What a run has done since it last sealed."""

    explains: Explains
    compiles: frozenset[str] = frozenset()
    seconds: float = 0.0
    models: frozenset[tuple[str, str]] = frozenset()
    proven: bool = False  # it began with the snapshot alone, and compiled nothing
    build: str | None = None  # the one that it is part of, if that is not its own
    source_digests: bool = False
    is_shareable: Callable[[str], bool] = bool  # which of the new files may serve other hosts
    secrets: Mapping[str, str] = {}  # the values that only this run knows to look for


class Outcome(enum.Enum):
    DONE = enum.auto()
    LATER = enum.auto()  # another run is in the way
    NEVER = enum.auto()


class Ledger:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._disk, self._files = workspace.disk, workspace.files
        self._last, self._reentered_at = b"", -math.inf
        self.in_use = False  # this run's command has read from the cache

    @property
    def version(self) -> str:
        """Changes whenever files are sealed. It is empty until the first time."""
        return self._disk.read("version").decode(errors="replace")

    def read(self) -> Contents:
        """If a cleaner has taken the record, this run still knows it."""
        self._last = self._disk.read("state.json") or self._last
        try:
            return msgspec.json.decode(self._last, type=Contents)
        except ValueError:
            return Contents()

    def recover(self, *, keeps_part: bool) -> None:
        """Before a run's command starts. Since the last one, the host may have crashed."""
        self.check(lambda _path, _when: False)
        self.roll_back(is_arriving=not self.workspace.is_plain)
        with self.workspace.exclusively():
            contents = self.read()
            if contents.lost and not keeps_part and self._is_idle(self.workspace.neighbours()):
                self.empty()  # half of an artifact may be worse than none
            elif bool(contents.build) != bool(self.version):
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
        has_record = not self._last or self._disk.modified("state.json")
        if has_record and not self._changed(contents, contents.files):
            return False
        # A neighbour may have been moving files in.
        with self.workspace.exclusively(), self.workspace.without_writers(0) as is_quiet:
            contents = self.read()
            found = self._drop_damaged(contents, explains, is_amid_write=not (is_quiet or insists))
            self._write(contents, is_news=bool(contents.build and not self.version))
            return found

    def roll_back(self, *, is_arriving: bool = False) -> None:
        """Remove what killed runs left, unless live ones have unsealed work among it."""
        workspace = self.workspace
        with workspace.exclusively():
            contents = self.read()
            is_unsure = is_arriving and self._files.paths() - contents.files.keys()
            neighbours = workspace.neighbours()
            writers = {each.is_alive for each in neighbours if UNSEALED in each.flags}
            is_due = False in writers or (is_unsure and self._is_idle(neighbours))
            if is_due or self._disk.names(WRITES):
                if True in writers or workspace.has_flag(UNSEALED):
                    return
                with workspace.without_writers(_ROLLBACK_PATIENCE) as is_quiet:
                    if not (is_quiet and (is_due or self._disk.names(WRITES))):
                        return
                    known = contents.files.keys() | contents.unshared
                    self._files.remove(self._files.paths() - known)
                    if self._drop_damaged(contents, None):
                        self._write(contents)
                    for name in self._disk.names(WRITES):
                        self._disk.remove(f"{WRITES}/{name}")
            for each in neighbours:
                if not each.is_alive:
                    self._disk.remove(each.folder)

    def seal(self, work: Work) -> Outcome:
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
            before, contents = self.read(), self.read()
            self._drop_damaged(contents, work.explains)
            is_mixed = any(UNSEALED in each.flags for each in neighbours)
            is_mixed |= self._disk.modified(UNSEALED) is not None
            is_news = self._take_in(contents, work, is_mixed=is_mixed)
            if contents != before:
                self._write(contents, is_news=is_news)
            workspace.flag(UNSEALED, False)
            self._disk.remove(UNSEALED)
            for each in neighbours:
                self._disk.remove(f"{each.folder}/{UNSEALED}")
            return Outcome.DONE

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
            if any(e.is_alive and BUILDING in e.flags for e in self.workspace.neighbours()):
                self._taint()  # that run is stopped, and its work belongs to no build now
            was_unsealed = self.workspace.has_flag(UNSEALED)
            self.workspace.flag(UNSEALED)
            if contents.snapshot != snapshot and contents.build not in (None, manifest.build):
                self._write(contents := Contents(), is_news=True)
                self._files.remove(self._files.paths())
            is_repair = contents.snapshot == snapshot and contents.lost <= files.keys()
            if contents.lost - files.keys():  # so the rest of that work may be half of an artifact
                contents.unshared |= contents.files.keys() - files.keys()
                contents.files = {p: at for p, at in contents.files.items() if p in files}
                contents.compiles, contents.new_compiles, contents.new_files = set(), set(), set()
            whole = contents.files.keys() & files.keys() if contents.snapshot == snapshot else set()
            self._files.move_in(staging, leaving=whole)
            for path in files.keys() - whole:
                contents.files[path] = files[path].stamp
                contents.seals[path] = files[path].digest, self._disk.now()
                contents.secrets.pop(path, None)
            contents.build, contents.snapshot, contents.store = manifest.build, snapshot, store
            contents.lost = set()
            contents.unshared -= files.keys()
            contents.new_files -= files.keys()
            contents.models |= set(manifest.models)
            contents.compiles |= set(manifest.compiles)
            contents.new_compiles -= set(manifest.compiles)
            if not is_repair:
                contents.proven, contents.source_digests = manifest.proven, manifest.source_digests
                contents.unpublished = bool(contents.new_compiles)
            contents.compile_seconds = max(contents.compile_seconds, manifest.compile_seconds)
            self._write(contents, is_news=True)
            self.workspace.flag(UNSEALED, was_unsealed)
            return Outcome.DONE

    def settle(self, published: Contents, snapshot: str | None, store: str) -> None:
        """Record that those files need no publishing, as they are in `snapshot` or a later one."""
        with self.workspace.exclusively():
            contents = self.read()
            contents.snapshot, contents.store = snapshot, store
            if contents.files == published.files:
                contents.unpublished, contents.new_compiles, contents.new_files = (
                    False,
                    set(),
                    set(),
                )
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
        self._last = b""
        self.workspace.empty()

    def _changed(self, contents: Contents, paths: Iterable[str]) -> dict[str, File | None]:
        changed = {}
        for path in () if self.workspace.is_plain else paths:
            file, seal = self._files.look(path), contents.seals.get(path)
            # The first release kept no digests, so its files count by their size.
            size = contents.files[path][0] if path in contents.files else file and file.stamp[0]
            if not file or (file.digest != seal[0] if seal else file.stamp[0] != size):
                changed[path] = file
        return changed

    def _drop_damaged(
        self, contents: Contents, explains: Explains | None, *, is_amid_write: bool = False
    ) -> bool:
        """With None nothing is using the cache, and so unshared files can be judged too."""
        paths = contents.files.keys() | (set() if explains else contents.unshared)
        if not (changed := self._changed(contents, paths)):
            return False
        folders = [each.folder for each in self.workspace.neighbours() if each.is_alive]
        active = [at for folder in folders if (at := self._disk.modified(f"{folder}/{ACTIVE}"))]

        def is_rewritten(path: str, file: File | None) -> bool:
            """By a compiler, as Numba does its index. Any other change is damage."""
            sealed_at = contents.seals.get(path, ("", 0.0))[1]
            if not (explains and file):
                return is_amid_write
            if file.changed <= sealed_at or not (file.stamp[0] or is_amid_write):
                return False
            return explains(path, file.changed) or any(file.changed <= at + SAVING for at in active)

        damaged = {path for path, file in changed.items() if not is_rewritten(path, file)}
        self._files.remove(damaged)
        contents.lost |= (lost := damaged & contents.files.keys())
        contents.unshared -= damaged
        for path in damaged:
            for record in (contents.files, contents.seals, contents.secrets):
                record.pop(path, None)
        return bool(lost)

    def _take_in(self, contents: Contents, work: Work, *, is_mixed: bool) -> bool:
        """Returns whether there is more to publish. If it `is_mixed`, some is other runs' work."""
        found = {path: file for path in self._files.paths() if (file := self._files.look(path))}
        new = found.keys() - contents.files.keys()
        contents.unshared = {p for p in new if p in contents.unshared or not work.is_shareable(p)}
        added, shared = new - contents.unshared, found.keys() - contents.unshared
        fresh = {p: (file.digest, file.changed) for p, file in found.items()}
        seals = {p: seal for p, seal in contents.seals.items() if p in found}
        rewritten = {p for p in seals if seals[p][0] != fresh[p][0]}
        written = added | (rewritten & shared)
        contents.seals = fresh | {p: seals[p] for p in seals.keys() - rewritten}
        contents.files = {path: found[path].stamp for path in sorted(shared)}
        contents.lost -= added
        contents.secrets = {
            path: names for path, names in contents.secrets.items() if path in shared - written
        } | self._files.search(written, work.secrets)
        # A warm start may rewrite a file with the same meaning; only a compile changes it.
        is_new_proof = work.proven and not (contents.proven and contents.source_digests)
        if not (added or (work.compiles and written) or is_new_proof):
            return False
        if work.compiles or work.proven or not contents.build:
            contents.source_digests = work.source_digests
        contents.build = work.build or contents.build or os.urandom(8).hex()
        contents.unpublished, contents.proven = True, work.proven
        contents.new_files |= written
        contents.models |= work.models
        # Generations are compared by their compiles, so the files stand in for unknown ones.
        others = {blake3(ascii(sorted(written)).encode()).hexdigest(8)} if is_mixed else set()
        contents.compiles |= work.compiles | others
        contents.new_compiles |= work.compiles | others
        contents.compile_seconds += work.seconds
        return True

    def _accepts(self, manifest: Manifest, snapshot: str, contents: Contents) -> Outcome:
        """Two builds are never merged: another replaces ours only if no one has used ours yet."""
        if snapshot == contents.snapshot:
            return Outcome.DONE
        live = [each for each in self.workspace.neighbours() if each.is_alive]
        flags = {flag for each in live if not each.is_stopped for flag in each.flags}
        if contents.build not in (None, manifest.build) and (live or self.in_use):
            return Outcome.NEVER
        if BUILDING in flags or self.workspace.has_flag(BUILDING):
            return Outcome.LATER
        is_begun = not contents.build and (UNSEALED in flags or self.workspace.has_flag(UNSEALED))
        return Outcome.NEVER if is_begun else Outcome.DONE

    def _is_idle(self, neighbours: list[Neighbour]) -> bool:
        """Whether no command is using the workspace. A cleaner may just have taken a socket."""
        has_user = any(each.is_alive and {SOCKET, UNSEALED} & {*each.flags} for each in neighbours)
        return not (has_user or self._disk.has_daemon())

    def _taint(self) -> None:
        self._disk.make(WRITES)
        self._disk.touch(f"{WRITES}/killed")

    def _write(self, contents: Contents, *, is_news: bool = False) -> None:
        self._disk.write("state.json", encoded := msgspec.json.encode(contents))
        self._last = encoded
        if is_news:
            self._disk.write("version", os.urandom(8).hex().encode() if contents.build else b"")
