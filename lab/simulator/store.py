"""A store in memory that can be slow, full, stale or down, and can lose replies."""

import os

import msgspec

from warmstart.snapshot.index import INDEX
from warmstart.snapshot.manifest import Manifest
from warmstart.snapshot.stored import SNAPSHOTS, Snapshot, Snapshots
from warmstart.store.bounded import DEADLINE
from warmstart.store.interface import Item, Missing, Store, StoreError


class Download(msgspec.Struct):
    manifest: Manifest
    files: dict


class MemoryStore(Store):
    location = "memory"

    def __init__(self, clock, random):
        self._clock, self._random = clock, random
        self.folders = {}  # by their first three parts: names, with content and when it came
        self.requests, self.has_index = 0, True
        self.changes = 0  # to snapshots and pointers
        self.is_instant = False  # for the simulator's own questions
        self.on_put = self.on_delete = lambda *_: None
        self.until = dict.fromkeys(["slow", "full", "stale", "down", "lossy"], 0.0)

    def get(self, name, start=0, stop=None):
        self._travel()
        folder, rest = self._find(name)
        if rest not in folder:
            raise Missing(name)
        return [folder[rest][0]]

    def put(self, name, chunks):
        self._write(name, next(iter(chunks), b""), exclusively=False)

    def create(self, name, content):
        return self._write(name, content, exclusively=True)

    def list(self, path):
        self._travel()
        if path.count("/") == 1:
            return [
                Item(f"{top}/{name}"[len(path) + 1 :].rstrip("/"), 1, when)
                for top, folder in self.folders.items()
                for name, (_, when) in folder.items()
                if top.startswith(f"{path}/")
            ]
        folder, rest = self._find(path)
        prefix, now = rest and f"{rest}/", self._clock.now
        # As on NFS, where a client may not see a new entry for a while.
        newest = now - 30 if self._has("stale") and path.startswith(SNAPSHOTS) else now
        return [
            Item(name[len(prefix) :], 1, when)
            for name, (_, when) in folder.items()
            if name.startswith(prefix) and when <= newest
        ]

    def delete(self, name):
        self._travel()
        folder, rest = self._find(name)
        if found := folder.pop(rest, None):
            self.changes += name.startswith(SNAPSHOTS)
            self.on_delete(name, found[0])

    def snapshots(self, key):
        return [content for content, _ in self.folders.get(f"{SNAPSHOTS}/{key}", {}).values()]

    def _write(self, name, content, *, exclusively):
        if name.startswith(INDEX) and not self.has_index:
            return True
        self._travel()
        if self._has("full"):
            raise StoreError("the store is full")
        folder, rest = self._find(name)
        if is_written := not (exclusively and rest in folder):
            folder[rest] = content, self._clock.now
            self.changes += name.startswith((SNAPSHOTS, INDEX))
            self.on_put(name, content)
        if self._has("lossy") and self._random.random() < 0.3:
            raise StoreError("the reply was lost")
        return is_written

    def _find(self, name):
        parts = name.split("/", 3)
        return self.folders.setdefault("/".join(parts[:3]), {}), "".join(parts[3:])

    def _has(self, fault):
        return self._clock.now < self.until[fault]

    def _travel(self):
        if self.is_instant:
            return
        self.requests += 1
        if self._has("down"):
            self._clock.sleep(DEADLINE)
            raise StoreError("no answer from the store")
        self._clock.sleep(self._random.random() * (3.0 if self._has("slow") else 0.02))


class MemorySnapshots(Snapshots):
    """Names, order, pins and removal are the real ones. Only the bytes are never packed."""

    def open(self, snapshot, only_head=False):
        return self.store.get(self._path(snapshot))[0]

    def add(self, manifest, body, signer=None):
        snapshot = Snapshot(manifest.generation, os.urandom(16).hex(), 1)
        self.store.put(self._path(snapshot), [Download(manifest, body)])
        return snapshot
