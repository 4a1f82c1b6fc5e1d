"""`gc`. It takes no lock: whatever it removes from under a run is only a miss.

It removes only names that warmstart makes, and judges their age by the store's own clock.
"""

import contextlib
import itertools
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from warmstart.console import warn
from warmstart.entries.local import folder_of_user, is_private
from warmstart.entries.stored import ENTRIES
from warmstart.identity.interpreter import is_bytecode
from warmstart.identity.pointers import lookups_among, names_of_programs
from warmstart.identity.retention import bytecode_keys, old_releases, retires, supersedes
from warmstart.jobs.rendezvous import JOBS
from warmstart.report.history import STATS, tidy
from warmstart.snapshot.catalogue import Listed, catalogue, is_key, list_all, manifests
from warmstart.snapshot.index import INDEX, path_of
from warmstart.snapshot.manifest import Manifest
from warmstart.snapshot.stored import (
    PINS,
    SNAPSHOTS,
    USED,
    Snapshot,
    Snapshots,
)
from warmstart.store.bounded import Bounded
from warmstart.store.interface import SCRATCH, Item, NeverDeletes, StoreError, scratch_name
from warmstart.store.lease import LEASES
from warmstart.workspace import eviction

# A live lease or draft is written to every few seconds; this is far past any pause.
ABANDONED_AFTER = 3600.0
# An upload in parts shows only when it began, and so does a job's start.
_LONG_ABANDONED_AFTER = 86_400.0
# How long a build that a newer one has replaced is kept, once no one borrows from it.
_LENDS_FOR = 30 * 86_400.0
_RETENTION = (
    "this registry lets no client delete, so use its own retention rules, and keep the tags that "
    "begin with v1__pins and the snapshots that they name"
)

_KEY, _SNAPSHOT = "[0-9a-f]{32}", "[0-9]+-[0-9a-f]{32}"
_is_draft = re.compile(r"(?:.*/)?\.draft-[0-9a-f]{16}").fullmatch
_is_entry = re.compile(rf"[\w-]+/[0-9a-f]/{_KEY}").fullmatch
_is_pointer = re.compile(f"[0-9a-f]{{2}}/{_KEY}").fullmatch
# By folder: what is of no use once it has been still for a while.
_LEFTOVERS = {
    LEASES: ("dead lease", re.compile(rf"{_KEY}/[0-9]+(?:\.[0-9a-f]{{16}})?").fullmatch),
    PINS: ("abandoned mark", re.compile(rf"{_KEY}/{_SNAPSHOT}\.removing").fullmatch),
    JOBS: ("old job", re.compile(rf"{_KEY}/[0-9]+/[\w.]+").fullmatch),
    SCRATCH: ("abandoned mark", re.compile("[0-9a-f]{16}").fullmatch),
}


class Removal(msgspec.Struct):
    """Its fields are public, as the output of `--json`."""

    name: str
    reason: str
    bytes: int


class Collector:
    def __init__(self, store: Bounded, *, dry_run: bool) -> None:
        self._store = store
        self._dry_run = dry_run
        self._manifests: dict[Snapshot, Manifest | None] = {}
        self.remaining = 0  # bytes of snapshots and entries

    def collect(
        self, max_size: int | None, older_than: float | None, keep_last: int | None
    ) -> Iterator[Removal]:
        try:
            yield from self._collect(max_size, older_than, keep_last)
        except NeverDeletes as error:
            warn(f"{error}; {_RETENTION}")

    def _collect(
        self, max_size: int | None, older_than: float | None, keep_last: int | None
    ) -> Iterator[Removal]:
        listed = catalogue(self._store)
        folders = (SNAPSHOTS, ENTRIES, USED, INDEX, STATS, *_LEFTOVERS)
        items = {folder: list_all(self._store, folder) for folder in folders}
        if not any(items.values()):
            return  # so a mistyped path is left as it was found

        entries = [item for item in items[ENTRIES] if _is_entry(item.name)]
        self.remaining = sum(e.snapshot.size for e in listed) + sum(e.size for e in entries)
        now = self._now(max(item.modified for found in items.values() for item in found))
        yield from self._leftovers(
            items, {n for e in listed for n in (e.key, e.snapshot.digest)}, now
        )
        outdone, retired = self._outdone(listed)
        # A pruned build's key goes on being used, but not that build.
        listed = [replace(e, used=e.lent) if e.snapshot in retired else e for e in listed]
        superseded = {
            each
            for each in listed
            if each.snapshot in outdone
            or (each.snapshot in retired and now - _last_use(each) > _LENDS_FOR)
        }
        candidates: list[Listed | Item] = [*reversed(listed), *entries]
        kept = set(listed)
        old = set() if keep_last is None else old_releases(self._read(listed), keep_last)
        has_limit = max_size is not None or older_than is not None
        for each in sorted(candidates, key=lambda e: (e not in superseded, _last_use(e))):
            if each in superseded:
                reason = "superseded"
            elif each in old and not has_limit:
                reason = "old release"
            elif older_than is not None and now - _last_use(each) > older_than:
                reason = "unused"
            elif max_size is not None and self.remaining > max_size:
                reason = "over the size"
            else:
                continue
            # Its readers may be read-only, and so have left no sign of their use.
            if each not in superseded and each not in old and self._serves_a_release(each, kept):
                continue
            if removal := self._remove(each, reason):
                self.remaining -= removal.bytes
                kept -= {each}
                yield removal
        yield from self._dead_pointers(items[INDEX], kept, now)
        for day in tidy(self._store, items[STATS], now, dry_run=self._dry_run):
            yield Removal(f"{STATS}/{day.name}", "old statistics", day.size)

    def _now(self, newest: float) -> float:
        """If it may not write, the newest object stands in, and nothing looks older than it is."""
        path = scratch_name(self._store)
        try:
            self._store.put(path, [])
        except StoreError:
            if self._dry_run:
                return newest
            raise
        times = {f"{SCRATCH}/{item.name}": item.modified for item in self._store.list(SCRATCH)}
        self._store.delete(path)
        return times.get(path, newest)

    def _leftovers(
        self, items: dict[str, list[Item]], keys: set[str], now: float
    ) -> Iterator[Removal]:
        for folder, found in items.items():
            what, matches = _LEFTOVERS.get(folder, ("", lambda _: None))
            limit = _LONG_ABANDONED_AFTER if folder == JOBS else ABANDONED_AFTER
            for item in found:
                if not item.modified or now - item.modified <= limit:
                    continue
                if _is_draft(item.name):
                    yield self._delete(f"{folder}/{item.name}", "abandoned upload", item.size)
                elif matches(item.name):
                    yield self._delete(f"{folder}/{item.name}", what, item.size)
                elif folder == USED and is_key(item.name) and item.name not in keys:
                    yield self._delete(f"{folder}/{item.name}", "abandoned mark", item.size)
        for name in self._store.abort_uploads(now - _LONG_ABANDONED_AFTER, dry_run=self._dry_run):
            yield Removal(name, "abandoned upload", 0)

    def _dead_pointers(self, items: list[Item], kept: set[Listed], now: float) -> Iterator[Removal]:
        """Those under a name that no snapshot has. A young one may be a claim to compile."""
        old = {
            f"{INDEX}/{item.name}": item.size
            for item in items
            if _is_pointer(item.name)
            and item.modified
            and now - item.modified > _LONG_ABANDONED_AFTER
        }
        for _, manifest in self._read([*kept]) if old else ():
            for name in (*names_of_programs(manifest), *lookups_among(manifest.compiles)):
                for signer in {"", manifest.signer or ""}:
                    old.pop(path_of(signer, name), None)
        for path, size in old.items():
            yield self._delete(path, "dead pointer", size)

    def _outdone(self, listed: list[Listed]) -> tuple[set[Snapshot], set[Snapshot]]:
        """Those that no one would read, and those that only borrowers would."""
        superseded, retired = set(), set()
        for _, group in itertools.groupby(sorted(listed, key=lambda e: e.key), lambda e: e.key):
            if len(rivals := list(group)) > 1:
                known = {each.snapshot: manifest for each, manifest in self._read(rivals)}
                for (snapshot, old), new in itertools.product(known.items(), known.values()):
                    superseded |= {snapshot} if supersedes(new, old) else set()
                    retired |= {snapshot} if retires(new, old) else set()
        return superseded, retired

    def _serves_a_release(self, each: Listed | Item, kept: set[Listed]) -> bool:
        """It is proven, or it is the bytecode of a snapshot that is proven or pinned."""
        if not (isinstance(each, Listed) and (read := self._read([each]))):
            return False
        [(_, manifest)] = read
        if not is_bytecode(manifest.factors):
            return manifest.proven
        releases = (m for other, m in self._read([*kept]) if m.proven or other.pinned)
        return any(manifest.key in bytecode_keys(release) for release in releases)

    def _read(self, listed: Sequence[Listed]) -> list[tuple[Listed, Manifest]]:
        """Those that have a manifest. Each is fetched once."""
        new = [each for each in listed if each.snapshot not in self._manifests]
        read = manifests(Snapshots(self._store, ""), new)
        self._manifests.update(zip((each.snapshot for each in new), read, strict=True))
        return [(each, manifest) for each in listed if (manifest := self._manifests[each.snapshot])]

    def _remove(self, each: Listed | Item, reason: str) -> Removal | None:
        if isinstance(each, Item):
            return self._delete(f"{ENTRIES}/{each.name}", reason, each.size)
        if each.pinned or not (
            self._dry_run or Snapshots(self._store, each.key).remove(each.snapshot)
        ):
            return None
        return Removal(f"{SNAPSHOTS}/{each.key}/{each.snapshot.name}", reason, each.snapshot.size)

    def _delete(self, name: str, reason: str, size: int) -> Removal:
        if not self._dry_run:
            self._store.delete(name)
        return Removal(name, reason, size)


def collect_workspaces(
    work_dir: Path, older_than: float | None, *, dry_run: bool
) -> Iterator[Removal]:
    asked = older_than is not None
    for each in eviction.workspaces(work_dir):
        if each.age > (ABANDONED_AFTER if older_than is None else older_than):
            size = each.size
            if eviction.remove(each, even_pulled=asked, dry_run=dry_run):
                yield Removal(str(each.path), "idle workspace", size)


def collect_copies(work_dir: Path, older_than: float | None, *, dry_run: bool) -> Iterator[Removal]:
    """This host's copies of entries. Each cache bounds its own, but only while it is in use."""
    folder = folder_of_user(str(work_dir))
    if older_than is None or not (os.path.isdir(folder) and is_private(folder)):
        return
    for copy in Path(folder).glob("*/[!.]*"):
        with contextlib.suppress(FileNotFoundError):
            status = copy.lstat()
            if stat.S_ISREG(status.st_mode) and time.time() - status.st_atime > older_than:
                if not dry_run:
                    copy.unlink()
                yield Removal(str(copy), "unused on this host", status.st_size)


def _last_use(each: Listed | Item) -> float:
    """A back end that keeps no times gives 0: what it holds is never taken for old."""
    return (each.used if isinstance(each, Listed) else each.modified) or float("inf")
