"""Work on every snapshot of a store: checking them, and copying them to another."""

from collections.abc import Callable, Collection, Iterator, Sequence

import msgspec

from warmstart.commands.tags import move_tag
from warmstart.errors import WarmstartError
from warmstart.identity.pointers import announce
from warmstart.snapshot.catalogue import Listed, catalogue, list_all, tagged
from warmstart.snapshot.index import Index
from warmstart.snapshot.manifest import Unusable
from warmstart.snapshot.stored import SNAPSHOTS, Snapshots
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
    def check(snapshots: Snapshots, each: Listed) -> str:
        snapshots.open(each.snapshot).unpack(None)
        return "ok"

    return _each(store, keys, trusted, check)


def copy(
    source: Bounded, target: Bounded, keys: Sequence[str], trusted: Collection[str]
) -> Iterator[Result]:
    """Byte for byte, so names and signatures hold. A bad snapshot never arrives."""
    present = {(item.name, item.size) for item in list_all(target, SNAPSHOTS)}

    def transfer(snapshots: Snapshots, each: Listed) -> str:
        snapshot = each.snapshot
        if is_new := (f"{each.key}/{snapshot.name}", snapshot.size) not in present:
            snapshots.copy(snapshot, target)
            manifest = snapshots.manifest(snapshot)
            announce(Index(target, signer=manifest.signer or ""), manifest, manifest.compiles)
        for tag in each.tags:
            move_tag(Snapshots(target, each.key), snapshot, tag)
        return "copied" if is_new else "present"

    return _each(source, keys, trusted, transfer)


def _each(
    store: Bounded,
    keys: Sequence[str],
    trusted: Collection[str],
    action: Callable[[Snapshots, Listed], str],
) -> Iterator[Result]:
    """`keys` are tags or prefixes. With none, every key is taken."""
    listed, chosen = catalogue(store), set()
    for name in keys or [""]:
        if not (found := tagged(listed, name) or [e for e in listed if e.key.startswith(name)]):
            which = f" for key {name}" if name else ""
            raise WarmstartError(f"there is no snapshot{which} in {store.location}")
        chosen |= {*found}
    for each in sorted(chosen, key=lambda e: (e.key, e.snapshot.name)):
        result = Result(each.key, each.snapshot.name, each.snapshot.size, "bad")
        try:
            result.status = action(Snapshots(store, each.key, trusted), each)
        except Missing:
            result.status = "gone"  # superseded since the listing
        except Unusable as reason:
            result.reason = str(reason)
        yield result
