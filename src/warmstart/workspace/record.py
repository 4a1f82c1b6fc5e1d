"""What `state.json` says of a workspace's files, and how a seal or a restore changes that."""

import os
from collections.abc import Callable, Mapping

import msgspec
from blake3 import blake3

from warmstart.snapshot.contents import Stamp
from warmstart.snapshot.manifest import Manifest
from warmstart.workspace.files import Files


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

    compiles: frozenset[str] = frozenset()
    seconds: float = 0.0
    models: frozenset[tuple[str, str]] = frozenset()
    proven: bool = False  # it began with the snapshot alone, and compiled nothing
    build: str | None = None  # the one that it is part of, if that is not its own
    source_digests: bool = False
    is_shareable: Callable[[str], bool] = bool  # which of the new files may serve other hosts
    secrets: Mapping[str, str] = {}  # the values that only this run knows to look for


def note_seal(contents: Contents, files: Files, work: Work, *, is_mixed: bool) -> bool:
    """Returns whether there is more to publish. If it `is_mixed`, some is other runs' work."""
    found = {path: file for path in files.paths() if (file := files.look(path))}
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
    } | files.search(written, work.secrets)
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


def note_restore(contents: Contents, paths: set[str], manifest: Manifest, snapshot: str) -> None:
    """Call it once those paths, which are all of the snapshot's, are sealed."""
    is_repair = contents.snapshot == snapshot and contents.lost <= paths
    if contents.lost - paths:  # so the rest of that work may be half of an artifact
        contents.unshared |= contents.files.keys() - paths
        contents.files = {path: at for path, at in contents.files.items() if path in paths}
        contents.compiles, contents.new_compiles, contents.new_files = set(), set(), set()
    contents.build, contents.snapshot, contents.lost = manifest.build, snapshot, set()
    contents.unshared -= paths
    contents.new_files -= paths
    contents.models |= set(manifest.models)
    contents.compiles |= set(manifest.compiles)
    contents.new_compiles -= set(manifest.compiles)
    if not is_repair:
        contents.proven, contents.source_digests = manifest.proven, manifest.source_digests
        contents.unpublished = bool(contents.new_compiles)
    contents.compile_seconds = max(contents.compile_seconds, manifest.compile_seconds)
