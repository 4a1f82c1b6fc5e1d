"""All the snapshots of a store: when each was last used, which are pinned, and finding one."""

import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import msgspec

from warmstart.errors import WarmstartError
from warmstart.snapshot.manifest import Manifest, Unusable
from warmstart.snapshot.stored import PINS, SNAPSHOTS, TAG, USED, Snapshot, Snapshots
from warmstart.store.bounded import Bounded
from warmstart.store.interface import Item, Missing, Store, StoreError

T = TypeVar("T")
R = TypeVar("R")

is_key = re.compile("[0-9a-f]{32}").fullmatch
# A listing of a whole store shows no progress, and over NFS it is a request for every key.
_LISTING_DEADLINE = 300.0
_READERS = 16  # enough to hide the round trips of an object store
_SHORTEST_PREFIX = 4


class Listed(msgspec.Struct, frozen=True):
    key: str
    snapshot: Snapshot
    published: float  # both by the store's clock
    used: float
    pinned: bool
    started: float = 0.0  # when a run of its own key last took it, or else it was published
    lent: float = 0.0  # when it was last borrowed from, or else published
    tags: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return self.snapshot.id


def list_all(store: Store, folder: str) -> list[Item]:
    store.list("v1/nothing")  # so that a hung store fails within the usual deadline
    return (store.within(_LISTING_DEADLINE) if isinstance(store, Bounded) else store).list(folder)


def catalogue(store: Store) -> list[Listed]:
    """The most recently used first; within a key, the best first."""
    used = {item.name: item.modified for item in list_all(store, USED)}
    pinned = {item.name for item in list_all(store, PINS)}
    tags: dict[str, tuple[str, ...]] = {}
    for path, is_tag, tag in (mark.partition(TAG) for mark in sorted(pinned)):
        if is_tag and path in pinned:  # a tag counts only beside its pin
            tags[path] = (*tags.get(path, ()), tag)
    found = []
    for item in list_all(store, SNAPSHOTS):
        key, _, name = item.name.partition("/")
        if is_key(key) and (snapshot := Snapshot.parse(name, item.size)):
            lent = max(item.modified, used.get(snapshot.digest, 0))
            started = max(item.modified, used.get(key, 0))
            found.append(
                Listed(
                    key,
                    snapshot,
                    published=item.modified,
                    used=max(started, lent),
                    pinned=item.name in pinned,
                    started=started,
                    lent=lent,
                    tags=tags.get(item.name, ()),
                )
            )
    return sorted(found, key=lambda e: (-e.used, e.key, -e.snapshot.generation, e.snapshot.digest))


def manifests(snapshots: Snapshots, listed: Sequence[Listed]) -> list[Manifest | None]:
    """None for one that is unusable, or has gone since the listing."""

    def read(each: Listed) -> Manifest | None:
        try:
            return snapshots.of(each.key).manifest(each.snapshot)
        except (Missing, Unusable):
            return None

    return in_parallel(read, listed)


def in_parallel(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    pool = ThreadPoolExecutor(_READERS)
    try:
        return list(pool.map(request, items))
    except RuntimeError as error:
        raise StoreError(f"cannot start a request ({error})") from error
    finally:
        pool.shutdown(cancel_futures=True)


def tagged(listed: Sequence[Listed], tag: str) -> list[Listed]:
    return [each for each in listed if tag in each.tags]


def named(listed: Sequence[Listed], name: str) -> list[Listed]:
    """By their tag, or by the start of an id. The names and keys in JSON and in a store's paths
    will do as well.
    """

    def has_name(each: Listed) -> bool:
        forms = each.snapshot.digest, each.snapshot.name, f"{each.key}/{each.snapshot.name}"
        return any(form.startswith(name.lower()) for form in forms)

    if found := tagged(listed, name):
        return found
    if len(name) < _SHORTEST_PREFIX:
        raise WarmstartError(
            f"{name} is no tag; give at least {_SHORTEST_PREFIX} characters of a snapshot's id"
        )
    if found := [*filter(has_name, listed)]:
        return found
    raise WarmstartError(f"no snapshot has the id or tag {name}; `warmstart ls` lists them")


def find(listed: Sequence[Listed], name: str) -> Listed:
    """The only one of that name."""
    if len(found := named(listed, name)) > 1:
        ids = ", ".join(each.id for each in found[:5])
        raise WarmstartError(
            f"{name} could be any of {len(found)} snapshots: {ids}; `warmstart ls` tells them apart"
        )
    return found[0]
