"""Work on every snapshot of a store: checking them, and copying them to another."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import msgspec

from warmstart.commands.tags import move_tag
from warmstart.errors import WarmstartError
from warmstart.identity.pointers import announce
from warmstart.identity.retention import bytecode_keys
from warmstart.prefetch import footprint
from warmstart.snapshot.catalogue import Listed, catalogue, list_all, manifests, named
from warmstart.snapshot.index import Index
from warmstart.snapshot.manifest import Unusable
from warmstart.snapshot.stored import SNAPSHOTS, Snapshots
from warmstart.store.bounded import Bounded
from warmstart.store.interface import Missing
from warmstart.transfer import bytecode


class Result(msgspec.Struct):
    """Its fields are public, as the output of `--json`."""

    id: str
    key: str
    snapshot: str
    bytes: int
    status: str
    reason: str | None = None  # why it is "bad"


def verify(store: Bounded, names: Sequence[str], trusted: Collection[str]) -> Iterator[Result]:
    def check(snapshots: Snapshots, each: Listed) -> str:
        snapshots.open(each.snapshot).unpack(None)
        return "ok"

    return _each(store, _chosen(store, catalogue(store), names), trusted, check)


def copy(
    source: Bounded, target: Bounded, names: Sequence[str], trusted: Collection[str]
) -> Iterator[Result]:
    """Byte for byte, so names and signatures hold. A bad snapshot never arrives."""
    present = {(item.name, item.size) for item in list_all(target, SNAPSHOTS)}
    takes_footprints = source.abilities.suits_small_objects and target.abilities.suits_small_objects

    def transfer(snapshots: Snapshots, each: Listed) -> str:
        snapshot = each.snapshot
        if is_new := (f"{each.key}/{snapshot.name}", snapshot.size) not in present:
            snapshots.copy(snapshot, target)
            manifest = snapshots.manifest(snapshot)
            announce(Index(target, signer=manifest.signer or ""), manifest, manifest.compiles)
            for program in manifest.programs.values() if takes_footprints else ():
                footprint.copy(program, source, target)
        for tag in each.tags:
            move_tag(Snapshots(target, each.key), snapshot, tag)
        return "copied" if is_new else "present"

    chosen = _chosen(source, listed := catalogue(source), names)
    if names:
        chosen |= _companions(Snapshots(source, "", trusted), [*chosen], listed)
    return _each(source, chosen, trusted, transfer)


def _chosen(store: Bounded, listed: Sequence[Listed], names: Sequence[str]) -> set[Listed]:
    if not listed:
        raise WarmstartError(f"there is no snapshot in {store.location}")
    return {each for name in names for each in named(listed, name)} if names else {*listed}


def _companions(
    snapshots: Snapshots, chosen: Sequence[Listed], listed: Sequence[Listed]
) -> set[Listed]:
    """What a start from those also takes: their bytecode, and the other parts of a job's build."""
    builds: dict[str, set[str]] = {}  # by key
    for manifest in filter(None, manifests(snapshots, chosen)):
        for key in bytecode_keys(manifest):
            builds[key] = {bytecode.FOLDER}
        for key in manifest.members:
            builds.setdefault(key, set()).add(manifest.build)
    near = [each for each in listed if each.key in builds]
    read = zip(near, manifests(snapshots, near), strict=True)
    return {each for each, manifest in read if manifest and manifest.build in builds[each.key]}


def _each(
    store: Bounded,
    chosen: Iterable[Listed],
    trusted: Collection[str],
    action: Callable[[Snapshots, Listed], str],
) -> Iterator[Result]:
    for each in sorted(chosen, key=lambda e: (e.key, e.snapshot.name)):
        result = Result(each.id, each.key, each.snapshot.name, each.snapshot.size, "bad")
        try:
            result.status = action(Snapshots(store, each.key, trusted), each)
        except Missing:
            result.status = "gone"  # superseded since the listing
        except Unusable as reason:
            result.reason = str(reason)
        yield result
