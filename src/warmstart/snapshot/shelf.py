"""The snapshots of one key in a store: their names, their order, and moving them in and out."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from warmstart.console import progress
from warmstart.snapshot.manifest import Manifest, Unusable, digest, encode_head, read_head
from warmstart.snapshot.unpack import unpack
from warmstart.store.interface import CHUNK, Store

_NAME = re.compile(r"([1-9][0-9]{0,17})-([0-9a-f]{32})")


@dataclass(frozen=True, slots=True)
class Snapshot:
    generation: int
    digest: str
    size: int  # as stored

    @property
    def name(self) -> str:
        return f"{self.generation}-{self.digest}"

    def __str__(self) -> str:
        return f"{self.generation}-{self.digest[:8]}"


class Shelf:
    def __init__(self, store: Store, key: str) -> None:
        self.store = store
        self._key = key
        self._folder = f"v1/snapshots/{key}"

    def list(self) -> list[Snapshot]:
        """Best first, the same for every reader: the highest generation, then the lowest hash."""
        found = [
            Snapshot(int(match[1]), match[2], item.size)
            for item in self.store.list(self._folder)
            if (match := _NAME.fullmatch(item.name))
        ]
        return sorted(found, key=lambda snapshot: (-snapshot.generation, snapshot.digest))

    def open(self, snapshot: Snapshot) -> "Download":
        """Start the one request that restores a snapshot. So far only its head is read."""
        download = Download(snapshot, self.store.get(self._path(snapshot)))
        if (download.manifest.key, download.manifest.generation) != (
            self._key,
            snapshot.generation,
        ):
            raise Unusable("it was made for another key or generation")
        return download

    def add(self, manifest: Manifest, body: IO[bytes]) -> Snapshot:
        head = encode_head(manifest)
        snapshot = Snapshot(
            manifest.generation, digest(head), len(head) + body.seek(0, os.SEEK_END)
        )
        with progress("publishing", snapshot.size) as advance:
            self.store.put(self._path(snapshot), _Upload(head, body, advance))
        return snapshot

    def remove(self, snapshot: Snapshot) -> None:
        self.store.delete(self._path(snapshot))

    def _path(self, snapshot: Snapshot) -> str:
        return f"{self._folder}/{snapshot.name}"


class Download:
    def __init__(self, snapshot: Snapshot, chunks: Iterator[bytes]) -> None:
        self._snapshot = snapshot
        self._chunks = chunks
        self._buffer = b""
        self.manifest = read_head(self._read_exactly, snapshot.digest)

    def unpack(self, staging: Path) -> None:
        with progress("restoring", self._snapshot.size) as advance:

            def read(size: int) -> bytes:
                chunk = self._read(size)
                advance(len(chunk))
                return chunk

            unpack(read, self.manifest, staging)

    def _read(self, size: int) -> bytes:
        chunk = self._buffer or next(self._chunks, b"")
        self._buffer = chunk[size:]
        return chunk[:size]

    def _read_exactly(self, size: int) -> bytes:
        content = b""
        while len(content) < size and (chunk := self._read(size - len(content))):
            content += chunk
        return content


@dataclass(frozen=True, slots=True)
class _Upload:
    """Starts from the beginning each time that it is iterated, so a put can be retried."""

    head: bytes
    body: IO[bytes]
    advance: Callable[[int], None]

    def __iter__(self) -> Iterator[bytes]:
        yield self.head
        offset = 0
        while chunk := os.pread(self.body.fileno(), CHUNK, offset):
            offset += len(chunk)
            yield chunk
            self.advance(len(chunk))
