"""Work on every snapshot of a store: checking them, and copying them to another."""

from collections.abc import Callable, Collection, Iterator, Sequence

import msgspec

from warmstart.errors import WarmstartError
from warmstart.identity.lenders import announce
from warmstart.snapshot.catalogue import catalogue, list_all
from warmstart.snapshot.index import Index
from warmstart.snapshot.manifest import Unusable
from warmstart.snapshot.stored import SNAPSHOTS, Snapshot, Snapshots
from warmstart.store.bounded import Bounded
from warmstart.store.interface import Missing


class Result(msgspec.Struct):
    """Its fields are public, as the output of `--json`."""

    key: str
    snapshot: str
    bytes: int
    status: str
    reason: str | None = None  # why it is "bad"


def verify(store: Bounded, keys: Sequence[str], trusted: Collection[str]) -> Iterator[Result]:
    def check(snapshots: Snapshots, snapshot: Snapshot) -> str:
        snapshots.open(snapshot).unpack(None)
        return "ok"

    return _each(store, keys, trusted, check)


def copy(
    source: Bounded, target: Bounded, keys: Sequence[str], trusted: Collection[str]
) -> Iterator[Result]:
    """Byte for byte, so names and signatures hold. A bad snapshot never arrives."""
    present = {(item.name, item.size) for item in list_all(target, SNAPSHOTS)}

    def transfer(snapshots: Snapshots, snapshot: Snapshot) -> str:
        if (f"{snapshots.key}/{snapshot.name}", snapshot.size) in present:
            return "present"
        snapshots.copy(snapshot, target)
        manifest = snapshots.manifest(snapshot)
        announce(Index(target, signer=manifest.signer or ""), manifest, manifest.compiles)
        return "copied"

    return _each(source, keys, trusted, transfer)


def _each(
    store: Bounded,
    keys: Sequence[str],
    trusted: Collection[str],
    action: Callable[[Snapshots, Snapshot], str],
) -> Iterator[Result]:
    """`keys` are prefixes. With none, every key is taken."""
    found = sorted(((e.key, e.snapshot) for e in catalogue(store)), key=lambda e: (e[0], e[1].name))
    for prefix in keys or [""]:
        if not any(key.startswith(prefix) for key, _ in found):
            which = f" for key {prefix}" if prefix else ""
            raise WarmstartError(f"there is no snapshot{which} in {store.location}")
    for key, snapshot in found:
        if key.startswith(tuple(keys) or ""):
            result = Result(key, snapshot.name, snapshot.size, "bad")
            try:
                result.status = action(Snapshots(store, key, trusted), snapshot)
            except Missing:
                result.status = "gone"  # superseded since the listing
            except Unusable as reason:
                result.reason = str(reason)
            yield result
