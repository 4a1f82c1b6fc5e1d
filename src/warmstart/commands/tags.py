"""Tags: names for snapshots, which also pin them."""

from collections.abc import Collection

from warmstart.console import say
from warmstart.errors import WarmstartError
from warmstart.identity.series import series
from warmstart.snapshot.catalogue import catalogue, manifests
from warmstart.snapshot.stored import Snapshot, Snapshots
from warmstart.store.interface import Store


def tag_proof(store: Store, key: str, trusted: Collection[str], tag: str) -> None:
    """Tag the snapshot that a strict run of that key would take."""
    snapshots = Snapshots(store, key, trusted)
    own = [each for each in catalogue(store) if each.key == key]
    own.sort(key=lambda each: (-each.snapshot.generation, each.snapshot.digest))
    for each, manifest in zip(own, manifests(snapshots, own), strict=True):
        if manifest and manifest.proven:
            move_tag(snapshots, each.snapshot, tag)
            say(f"tagged {each.id} as {tag}")
            return
    raise WarmstartError(f"cannot tag {tag}: the snapshot has gone from {store.location}")


def move_tag(snapshots: Snapshots, snapshot: Snapshot, tag: str) -> None:
    """A tag names one snapshot of each series, so a release may span models and kinds of host."""
    snapshots.pin(snapshot, tag)
    own = series(snapshots.manifest(snapshot))
    others = [e for e in catalogue(snapshots.store) if tag in e.tags and e.snapshot != snapshot]
    for each, manifest in zip(others, manifests(snapshots, others), strict=True):
        if manifest and series(manifest) == own:
            snapshots.of(each.key).unpin(each.snapshot, tag)
