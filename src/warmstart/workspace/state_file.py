"""Reads and writes `state.json`, and holds one copy of what it says of each file."""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from warmstart.snapshot.contents import Stamp, digest_of
from warmstart.workspace.disk import Disk
from warmstart.workspace.record import Contents

_NAME = "state.json"


class _Seen(NamedTuple):
    """The two large tables stay decoded. Their entries cannot change, so all readers share them."""

    digest: str
    files: dict[str, Stamp]
    seals: dict[str, tuple[str, float]]
    rest: bytes


class StateFile:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._seen: _Seen | None = None

    @property
    def is_lost(self) -> bool:
        return bool(self._seen) and not self._disk.modified(_NAME)

    @property
    def is_unreadable(self) -> bool:
        """Whether there has been one, which a crash or a cleaner has taken."""
        had_one = self._disk.modified(_NAME) or self._disk.modified("version")
        return bool(had_one) and self.read() == Contents()

    def read(self) -> Contents:
        """The caller's to change. If a cleaner has taken the file, this run still knows it."""
        seen = self._seen
        is_current = seen and seen.digest == self._disk.digest(_NAME)
        if not is_current and (encoded := self._disk.read(_NAME)):
            seen = self._seen = _note(encoded, _decode(encoded))
        if not seen:
            return Contents()
        return replace(_decode(seen.rest), files=seen.files.copy(), seals=seen.seals.copy())

    def write(self, contents: Contents) -> None:
        self._disk.write(_NAME, encoded := msgspec.json.encode(contents))
        self._seen = _note(encoded, contents)

    def forget(self) -> None:
        self._seen = None


def _note(encoded: bytes, contents: Contents) -> _Seen:
    rest = msgspec.json.encode(replace(contents, files={}, seals={}))
    return _Seen(digest_of(encoded), contents.files.copy(), contents.seals.copy(), rest)


def _decode(encoded: bytes) -> Contents:
    try:
        return msgspec.json.decode(encoded, type=Contents)
    except ValueError:
        return Contents()
