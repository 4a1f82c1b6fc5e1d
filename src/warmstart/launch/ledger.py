"""Which files of a workspace are known to be whole, and where they came from.

Files are *sealed* by a restore, or by a run when no compile is open on this host. Only sealed
files are published. If a run dies with writes unsealed, all that is not sealed is removed.
"""

import contextlib
import errno
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from warmstart.launch.locks import locked
from warmstart.launch.workspace import Workspace
from warmstart.probe.supervisor import UNSEALED, WRITERS
from warmstart.snapshot.contents import Stamp, scan
from warmstart.snapshot.manifest import Manifest
from warmstart.snapshot.secrets import search

# Long enough for another run's test of the C++ compiler to end.
_ROLLBACK_PATIENCE = 5.0


class State(msgspec.Struct, kw_only=True):
    build: str | None = None
    snapshot: str | None = None  # the last that was restored or published
    store: str | None = None  # and where it was
    unpublished: bool = False  # sealed files go beyond that snapshot
    proven: bool = False
    pulled: bool = False  # so a strict run may use it, whichever store it is given
    models: set[tuple[str, str]] = set()
    compiles: set[str] = set()
    new_compiles: set[str] = set()  # those of them that are in no snapshot yet
    compile_seconds: float = 0.0
    files: dict[str, Stamp] = {}
    source_digests: bool = False  # the compilers' keys hold them
    unshared: set[str] = set()  # made where the probe could not vouch for them, so never sealed
    secrets: dict[str, set[str]] = {}  # sealed files that hold any, and the settings' names


class Work(msgspec.Struct, frozen=True):
    """What a run has done since it last sealed."""

    compiles: set[str]
    seconds: float
    models: set[tuple[str, str]]
    proven: bool  # it began with the snapshot alone, and compiled nothing
    build: str | None = None  # the one that it is part of, if that is not its own
    source_digests: bool = False
    # Which of the new files may serve other hosts.
    is_shareable: Callable[[str], bool] = bool
    secrets: Mapping[str, str] = {}  # the values that only this run knows to look for


class Ledger:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._cache = workspace.cache
        self._file = workspace.path / "state.json"
        self._writers = workspace.path / WRITERS
        self._marker = workspace.scratch / UNSEALED
        self.in_use = False  # this run's command has read from the cache

    @property
    def version(self) -> str:
        """Changes whenever files are sealed. It is empty until the first time."""
        try:
            return (self._workspace.path / "version").read_text()
        except FileNotFoundError:
            return ""

    def read(self) -> State:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=State)
        except (FileNotFoundError, ValueError):
            return State()

    @contextlib.contextmanager
    def writing(self, *, compiling: bool) -> Iterator[None]:
        """Around a write to the cache. Meanwhile no run on this host seals or rolls back."""
        with locked(self._writers, shared=True):
            if compiling:
                self.mark_unsealed()
            yield

    def mark_unsealed(self) -> None:
        """If this run dies before it seals, the next one removes what it wrote."""
        self._marker.touch()

    def cut_short(self) -> None:
        """A write was killed, though this run lives. Nothing is sealed until a rollback."""
        ghost = self._workspace.scratch.with_name(f"{self._workspace.scratch.name}-killed")
        ghost.mkdir(exist_ok=True)  # to every run, this one too, it looks like a run that died
        (ghost / UNSEALED).touch()

    def roll_back(self) -> None:
        """Remove what dead runs left, unless live ones have unsealed work among it."""
        with self._workspace.exclusively():
            dead, live = self._unsealed()
            if dead and not live and not self._marker.exists():
                with locked(self._writers, patience=_ROLLBACK_PATIENCE) as quiet:
                    if quiet:
                        self._remove(self._unsealed_files())
                        dead = []
            for folder, alive in self._workspace.others():
                if not alive and folder not in dead:
                    shutil.rmtree(folder, ignore_errors=True)

    def abandon_if_tainted(self) -> bool:
        """After a kill nothing can be sealed. Then this run's work must not hold up a rollback."""
        with self._workspace.exclusively():
            if tainted := bool(self._unsealed()[0]):
                self._marker.unlink(missing_ok=True)
            return tainted

    def is_whole(self, state: State) -> bool:
        """False after a rollback, or a cleaner of /tmp, has taken sealed files."""
        return all(os.path.lexists(f"{self._cache}/{path}") for path in state.files)

    def seal(self, work: Work) -> State | None:
        """Vouch for the cache as it is. None if a compile on this host is open or was killed."""
        with self._workspace.exclusively(), locked(self._writers, patience=0) as quiet:
            if not quiet or self._unsealed()[0]:
                return None
            state, files = self.read(), scan(self._cache)
            new = files.keys() - state.files.keys()
            unshared = {p for p in new if p in state.unshared or not work.is_shareable(p)}
            files = {path: stamp for path, stamp in files.items() if path not in unshared}
            if unshared != state.unshared:
                state.unshared = unshared
                self._write(state, sealed=False)
            # A warm start may rewrite a file with the same meaning; only a compile changes it.
            changed = files.keys() - state.files.keys() or (work.compiles and files != state.files)
            if changed or (work.proven and not (state.proven and state.source_digests)):
                written = {path for path in files if state.files.get(path) != files[path]}
                state.secrets = {
                    path: names
                    for path, names in state.secrets.items()
                    if path in files and path not in written
                } | search(self._cache, written, work.secrets)
                if work.compiles or work.proven or not state.build:
                    state.source_digests = work.source_digests
                state.build = work.build or state.build or os.urandom(8).hex()
                state.unpublished, state.proven, state.files = True, work.proven, files
                state.models |= work.models
                state.compiles |= work.compiles
                state.new_compiles |= work.compiles
                state.compile_seconds += work.seconds
                self._write(state, sealed=True)
            for marker in self._workspace.path.glob(f"runs/*/{UNSEALED}"):
                marker.unlink()
            return state

    def note_secrets(self, secrets: Mapping[str, str]) -> None:
        """For files that were sealed by a run that did not know these."""
        with self._workspace.exclusively():
            state = self.read()
            for path, names in search(self._cache, state.files, secrets).items():
                state.secrets.setdefault(path, set()).update(names)
            self._write(state, sealed=False)

    def clear(self) -> bool:
        """Empty the workspace, as on a fresh host. False if another run is using it."""
        with self._workspace.exclusively():
            if not self._workspace.is_alone():
                return False
            self._workspace.empty()
            return True

    def mark_pulled(self) -> State:
        with self._workspace.exclusively():
            state = self.read()
            state.pulled = True
            self._write(state, sealed=False)
            return state

    def accepts(self, manifest: Manifest) -> bool:
        """Two builds are never merged: another replaces ours only if no one has used ours yet."""
        with self._workspace.exclusively():
            return self._accepts(manifest, self.read())

    def install(
        self, staging: Path, files: dict[str, Stamp], manifest: Manifest, snapshot: str, store: str
    ) -> bool:
        """Move a verified snapshot's files into place, each one atomically."""
        with self._workspace.exclusively():
            state = self.read()
            if not self._accepts(manifest, state):
                return False
            had_marker = self._marker.exists()
            self._marker.touch()
            if state.build not in (None, manifest.build):
                state = State()
                self._write(state, sealed=True)
                self._remove(scan(self._cache))
            _move_into(staging, self._cache)
            kept = {p: at for p, at in state.files.items() if os.path.lexists(self._cache / p)}
            state.files = kept | files
            state.build, state.snapshot, state.store = manifest.build, snapshot, store
            state.proven, state.source_digests = manifest.proven, manifest.source_digests
            state.unshared -= files.keys()
            state.secrets = {p: names for p, names in state.secrets.items() if p not in files}
            state.models |= set(manifest.models)
            state.compiles |= set(manifest.compiles)
            state.new_compiles -= set(manifest.compiles)
            state.unpublished = bool(state.new_compiles)
            state.compile_seconds = max(state.compile_seconds, manifest.compile_seconds)
            self._write(state, sealed=True)
            if not had_marker:
                self._marker.unlink()
            return True

    def settle(self, files: Mapping[str, Stamp], snapshot: str | None, store: str) -> None:
        """Record that `files` need no publishing, as they are in `snapshot` or in a later one."""
        with self._workspace.exclusively():
            state = self.read()
            state.snapshot, state.store = snapshot, store
            if state.files == files:
                state.unpublished, state.new_compiles = False, set()
            self._write(state, sealed=False)

    def _accepts(self, manifest: Manifest, state: State) -> bool:
        if state.build is None:
            return not self._marker.exists() and not self._unsealed()[1]
        return state.build == manifest.build or (self._workspace.is_alone() and not self.in_use)

    def _unsealed(self) -> tuple[list[Path], list[Path]]:
        """Other runs with unsealed writes: those that died in them, and those still at work."""
        dead: list[Path] = []
        live: list[Path] = []
        for folder, alive in self._workspace.others():
            if (folder / UNSEALED).exists():
                (live if alive else dead).append(folder)
        return dead, live

    def _unsealed_files(self) -> list[str]:
        """Under `--plain`, a sealed file that has changed is a developer's edit."""
        sealed, found = self.read().files, scan(self._cache)
        if self._workspace.is_plain:
            return [path for path in found if path not in sealed]
        return [path for path, stamp in found.items() if sealed.get(path) != stamp]

    def _remove(self, paths: Iterable[str]) -> None:
        for path in list(paths):
            (self._cache / path).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # to some compilers a directory is an artifact
                for folder in Path(path).parents[:-2]:
                    (self._cache / folder).rmdir()

    def _write(self, state: State, *, sealed: bool) -> None:
        draft = self._workspace.scratch / "draft"
        draft.write_bytes(msgspec.json.encode(state))
        draft.replace(self._file)
        if sealed:
            draft.write_text(os.urandom(8).hex() if state.build else "")
            draft.replace(self._workspace.path / "version")


def _move_into(source: Path, target: Path) -> None:
    """A directory that is new arrives whole, in one rename."""
    for entry in sorted(source.iterdir(), key=Path.is_symlink):  # a link after what it names
        destination = target / entry.name
        try:
            entry.replace(destination)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            _move_into(entry, destination)
