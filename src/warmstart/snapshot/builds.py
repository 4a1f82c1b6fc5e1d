"""The builds of a job that spans several runs. One counts only if every member's part is there."""

import contextlib
from collections.abc import Iterator

from warmstart.snapshot.manifest import Manifest, Unusable
from warmstart.snapshot.stored import Snapshot, Snapshots
from warmstart.store.interface import Missing


def parts(snapshots: Snapshots) -> list[tuple[Snapshot, Manifest]]:
    """One member's. Builds are named in order, so all members have the newest first."""
    return sorted(_readable(snapshots), key=lambda part: part[1].build, reverse=True)


def best_build(
    snapshots: Snapshots, *, prefer_proven: bool, among: int | None = None
) -> str | None:
    """The newest that is complete, by the parts of all its members, or of `among` of them."""
    own = [manifest for _, manifest in parts(snapshots)]
    found: dict[str, dict[str, bool]] = {}  # by member and build, whether the part is proven
    complete = []
    for manifest in own:
        members = manifest.members[:among]
        for key in set(members) - found.keys():
            found[key] = {each.build: each.proven for _, each in _readable(snapshots.of(key))}
        proofs = [found[key].get(manifest.build) for key in members]
        if proofs and None not in proofs:
            if all(proofs) or not prefer_proven:
                return manifest.build
            complete.append(manifest.build)
    return next(iter(complete), None)


def _readable(snapshots: Snapshots) -> Iterator[tuple[Snapshot, Manifest]]:
    for snapshot in snapshots.list():
        with contextlib.suppress(Missing, Unusable):
            yield snapshot, snapshots.manifest(snapshot)
