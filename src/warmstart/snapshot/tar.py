"""Reads a tar stream in one pass, without a copy.

`tarfile` spends longer on a header than the kernel does on making the file. This knows only what
a snapshot can hold: ustar headers, each with at most one pax header before it.
"""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

BLOCK = 512
FILE, LINK = b"0", b"2"
_PAX = b"x"
# Name, mode, size, time, kind, link. The checksum is left to the hash that covers the stream.
_HEADER = struct.Struct("100s8s16x12s12s8xc100s255x")
_LARGEST_PAX = 16_384  # a path and a link, each as long as Linux allows


class Header(NamedTuple):
    name: str
    kind: bytes
    mode: int
    size: int
    mtime: int
    link: str


class TarReader:
    """Raises ValueError for a stream that is malformed."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._view = memoryview(b"")
        self._unread = self._padding = 0

    def __iter__(self) -> Iterator[Header]:
        while header := self._header({}):
            if header.kind == _PAX:
                if header.size > _LARGEST_PAX:
                    raise ValueError("a file's header is too large")
                if not (header := self._header(_records(b"".join(self.content())))):
                    raise ValueError("it is truncated")
            yield header

    def content(self) -> Iterator[memoryview]:
        """Of the file whose header was yielded last. What is not asked for is skipped."""
        count, self._unread = self._unread, 0
        return self._take(count)

    def _header(self, pax: dict[bytes, bytes]) -> Header | None:
        for _ in self._take(self._unread + self._padding):
            pass
        self._unread = self._padding = 0
        self._view = self._view or memoryview(next(self._chunks, b""))
        if not self._view:
            return None
        name, mode, size, mtime, kind, link = _HEADER.unpack(b"".join(self._take(BLOCK)))
        if kind == b"\0" and not name[0]:
            return None
        length = int(pax[b"size"]) if b"size" in pax else _octal(size)
        if length < 0:
            raise ValueError("a file's size is negative")
        self._unread, self._padding = length, -length % BLOCK
        return Header(
            os.fsdecode(pax.get(b"path") or name.partition(b"\0")[0]),
            kind,
            _octal(mode),
            length,
            int(float(pax[b"mtime"])) if b"mtime" in pax else _octal(mtime),
            os.fsdecode(pax.get(b"linkpath") or link.partition(b"\0")[0]),
        )

    def _take(self, count: int) -> Iterator[memoryview]:
        while count:
            if not (view := self._view or memoryview(next(self._chunks, b""))):
                raise ValueError("it is truncated")
            part, self._view = view[:count], view[count:]
            count -= len(part)
            yield part


def _octal(field: bytes) -> int:
    return int(field.rstrip(b"\0 "), 8)


def _records(content: bytes) -> dict[bytes, bytes]:
    """Each is `LENGTH NAME=VALUE` and a newline, which a value may hold too."""
    records = {}
    while content:
        digits = content.partition(b" ")[0]
        if (length := int(digits)) <= len(digits):
            raise ValueError("a file's header is malformed")
        name, _, value = content[len(digits) + 1 : length - 1].partition(b"=")
        records[name], content = value, content[length:]
    return records
