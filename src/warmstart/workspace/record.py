"""What `state.json` says of a workspace's files, and how a seal or a restore changes that."""

import os
from collections.abc import Callable, Mapping, Sequence

import msgspec
from blake3 import blake3

from warmstart.identity.fit import Program, cache_of, merge
from warmstart.snapshot.checkouts import Checkout, merged
from warmstart.snapshot.contents import Stamp
from warmstart.snapshot.manifest import Manifest, Redone
from warmstart.workspace.files import File, Files

# A build is pruned once it holds this many unused bytes for each that is used. So a host fetches
# less than three times what it needs, and a short run does not set off a new upload.
_MOST_UNUSED = 1.5


class Contents(msgspec.Struct, kw_only=True):
    build: str | None = None
    snapshot: str | None = None  # the last that was restored or published
    store: str | None = None  # and where it was
    store_id: str = ""
    unpublished: bool = False  # sealed files go beyond that snapshot
    proven: bool = False
    pulled: bool = False  # so a strict run may use it, whichever store it is given
    models: set[tuple[str, str]] = set()
    checkouts: list[Checkout] = []
    lent_checkouts: list[Checkout] = []  # of the lenders that a strict run starts from
    compiles: set[str] = set()
    new_compiles: set[str] = set()  # those of them that are in no snapshot yet
    compile_seconds: float = 0.0
    files: dict[str, Stamp] = {}
    new_files: set[str] = set()
    unshared: set[str] = set()  # other files, which serve this host and are never published
    borrowed: set[str] = set()  # those of them that another snapshot holds
    borrowed_seconds: float = 0.0  # their share of its compile time
    lenders: dict[str, str] = {}  # what has been borrowed whole, and from which store
    programs: dict[str, dict[str, str]] = {}  # as in a manifest
    redone: dict[str, Redone] = {}
    seals: dict[str, tuple[str, float]] = {}  # for both kinds: a digest, and as of when
    lost: set[str] = set()
    secrets: dict[str, set[str]] = {}  # sealed files that hold any, and the settings' names

    @property
    def has_code(self) -> bool:
        return bool(self.build or self.borrowed)

    @property
    def guarded(self) -> set[str]:
        """The files that are restored again if they come to harm."""
        return self.files.keys() | self.borrowed

    @property
    def all_checkouts(self) -> list[Checkout]:
        """What a strict start from these files should get."""
        return merged(self.lent_checkouts if self.lenders else (), self.checkouts)


class Work(msgspec.Struct, frozen=True, kw_only=True):
    """What a run has done since it last sealed."""

    compiles: frozenset[str] = frozenset()
    seconds: float = 0.0
    checkouts: Sequence[Checkout] = ()
    proven: bool = False  # it began with the snapshot alone, and compiled nothing
    redone: Mapping[str, Redone] = {}  # but for this
    build: str | None = None  # the one that it is part of, if that is not its own
    is_shareable: Callable[[str], bool] = bool  # which of the new files may serve other hosts
    secrets: Mapping[str, str] = {}  # the values that only this run knows to look for
    programs: tuple[Program, ...] = ()
    has_compiled: bool = False  # at any time
    adopts: bool = False  # what it has borrowed and used, even if it has nothing of its own


def note_seal(contents: Contents, files: Files, work: Work, *, is_mixed: bool) -> bool:
    """Returns whether there is more to publish. If it `is_mixed`, some is other runs' work."""
    found = {path: file for path in files.paths() if (file := files.look(path))}
    new = found.keys() - contents.files.keys()
    if contents.borrowed:
        _sort_borrowed(contents, files, found, work, is_mixed=is_mixed)
    withheld = contents.unshared | contents.borrowed
    contents.unshared = {p for p in new if p in withheld or not work.is_shareable(p)}
    added, shared = new - contents.unshared, found.keys() - contents.unshared
    seals = {p: seal for p, seal in contents.seals.items() if p in found}
    rewritten = {p for p in seals if seals[p][0] != found[p].digest}
    written = added | (rewritten & shared)
    fresh = (p for p in found if p in rewritten or p not in seals)
    contents.seals = seals | {p: (found[p].digest, found[p].changed) for p in fresh}
    contents.files = {path: found[path].stamp for path in sorted(shared)}
    contents.lost -= added
    contents.secrets = {
        path: names for path, names in contents.secrets.items() if path in shared - written
    } | files.search(written, work.secrets)
    # A warm start may rewrite a file with the same meaning; only a compile changes it.
    is_proven = contents.proven and contents.programs
    is_new_proof = note_redone(contents, work.redone) or (work.proven and not is_proven)
    # A builder may go on to load more after its last compile. And a proof may be of a new commit.
    checkouts = merged(contents.checkouts, work.checkouts)
    is_builder = work.proven or (work.has_compiled and contents.build and not contents.proven)
    has_new_model = is_builder and checkouts != contents.checkouts
    if not (added or (work.compiles and written) or is_new_proof or has_new_model):
        return False
    contents.build = work.build or contents.build or os.urandom(8).hex()
    contents.unpublished, contents.proven = True, work.proven
    contents.new_files |= written
    contents.models |= {(each.name, each.revision) for each in work.checkouts}
    contents.checkouts = checkouts
    for each in work.programs:
        contents.programs[each.suffix] = merge(contents.programs.get(each.suffix), each.factors)
    # Generations are compared by their compiles, so the files stand in for unknown ones.
    others = {blake3(ascii(sorted(written)).encode()).hexdigest(8)} if is_mixed else set()
    contents.compiles |= work.compiles | others
    contents.new_compiles |= work.compiles | others
    contents.compile_seconds += work.seconds
    return True


def note_redone(contents: Contents, redone: Mapping[str, Redone]) -> bool:
    """Returns whether any of it is new."""
    before = dict(contents.redone)
    for name, later in redone.items():
        known = before[name].digests if name in before else ()
        if {*later.digests} - {*known}:
            contents.redone[name] = Redone((*sorted({*known, *later.digests}),), later.seconds)
    return contents.redone != before


def _sort_borrowed(
    contents: Contents, files: Files, found: Mapping[str, File], work: Work, *, is_mixed: bool
) -> None:
    """A snapshot stands alone, so it takes the borrowed files that were used. But a run with no
    code of its own publishes nothing: what its hits have left counts as borrowed too.
    """
    written = {p for p, file in found.items() if file.digest != contents.seals.get(p, ("",))[0]}
    has_own = (work.has_compiled or is_mixed) and (written or contents.build)
    contents.borrowed &= found.keys()
    if work.adopts or has_own:
        adopted = contents.borrowed - files.usage.unused(found)
        if adopted:
            part, whole = (sum(found[p].stamp[0] for p in e) for e in (adopted, contents.borrowed))
            seconds = contents.borrowed_seconds * part / max(whole, 1)
            contents.compile_seconds += seconds
            contents.borrowed_seconds -= seconds
        contents.unshared -= adopted
        contents.borrowed -= adopted
    elif not contents.build:
        contents.borrowed |= found.keys() - contents.unshared


def note_prune(contents: Contents, files: Files, compiles: frozenset[str]) -> set[str]:
    """Begin a new build without what this run has not used, if that is much. Returns those files.

    The old build stays in the store, and lends them to whoever misses them. That takes a lookup.
    """
    unused = {
        path
        for path in files.usage.unused(contents.files) - contents.new_files
        if (cache := cache_of(path)) and cache.is_hooked
    }
    total, wasted = (sum(contents.files[p][0] for p in each) for each in (contents.files, unused))
    if contents.lost or wasted <= _MOST_UNUSED * (total - wasted):
        return set()
    for path in unused:
        for record in (contents.files, contents.seals, contents.secrets):
            record.pop(path, None)
    contents.build, contents.unpublished, contents.proven = os.urandom(8).hex(), True, False
    contents.compiles = contents.new_compiles = contents.new_compiles | compiles
    contents.compile_seconds *= 1 - wasted / total
    return unused


def note_restore(contents: Contents, paths: set[str], manifest: Manifest, snapshot: str) -> None:
    """Call it once those paths, which are all of the snapshot's, are sealed."""
    is_repair = contents.snapshot == snapshot and contents.lost <= paths
    if contents.lost - paths:  # so the rest of that work may be half of an artifact
        contents.unshared |= contents.files.keys() - paths
        contents.files = {path: at for path, at in contents.files.items() if path in paths}
        contents.compiles, contents.new_compiles, contents.new_files = set(), set(), set()
    contents.build, contents.snapshot, contents.lost = manifest.build, snapshot, set()
    contents.unshared -= paths
    contents.borrowed -= paths
    for suffix, factors in manifest.programs.items():
        contents.programs[suffix] = merge(contents.programs.get(suffix), factors)
    note_redone(contents, manifest.redone)
    contents.new_files -= paths
    contents.models |= set(manifest.models)
    contents.checkouts = merged(() if manifest.proven else contents.checkouts, manifest.checkouts)
    contents.lent_checkouts = []
    contents.compiles |= set(manifest.compiles)
    contents.new_compiles -= set(manifest.compiles)
    if not is_repair:
        contents.proven = manifest.proven
        contents.unpublished = bool(contents.new_compiles)
    contents.compile_seconds = max(contents.compile_seconds, manifest.compile_seconds)
