"""Read the body of a snapshot into an empty staging directory.

The rules are narrower than tarfile's `data` filter, which leaves nothing to resolve or follow:
only files and links, only plain relative names, only links to siblings, and links made last.
"""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

import zstandard
from blake3 import blake3

from warmstart.errors import cause
from warmstart.snapshot.ahead import Ahead
from warmstart.snapshot.contents import UNREAD, Stamp, is_sibling, stamp
from warmstart.snapshot.manifest import MALFORMED, Damaged, Manifest
from warmstart.snapshot.tar import FILE, LINK, Header, TarReader
from warmstart.store.interface import CHUNK

# Real caches nest about ten deep.
_DEEPEST = 100
_CHUNKS_AHEAD = 8


def unpack(
    read: Callable[[int], bytes], manifest: Manifest, staging: Path | None
) -> dict[str, Stamp]:
    """Raises Damaged unless the body is what the manifest commits to. None writes no file."""
    try:
        with contextlib.closing(Ahead(_decompress(read, manifest), _CHUNKS_AHEAD)) as ahead:
            chunks = iter(ahead)
            files = _extract(TarReader(chunks), manifest, staging)
            for count, _ in enumerate(chunks):  # the verdict on the hash comes last
                if count:
                    raise Damaged("it holds more than its manifest says")
            return files
    except MALFORMED as error:
        raise Damaged(f"it is damaged: {cause(error)}") from error
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTDIR, errno.ENAMETOOLONG):
            raise Damaged(f"its files cannot be laid out: {cause(error)}") from error
        raise  # the fault is this host's, such as a full disk


def _decompress(read: Callable[[int], bytes], manifest: Manifest) -> Iterator[bytes]:
    source = _Hashed(read)
    stream = zstandard.ZstdDecompressor().stream_reader(cast(BinaryIO, source), read_size=CHUNK)
    while chunk := stream.read(CHUNK):
        yield chunk
    while source.read(CHUNK):
        pass
    if source.hasher.hexdigest() != manifest.body:
        raise Damaged("its content does not match its hash")


def _extract(archive: TarReader, manifest: Manifest, staging: Path | None) -> dict[str, Stamp]:
    count = size = 0
    files: dict[str, Stamp] = {}
    links: list[Header] = []
    made = None
    for header in archive:
        count, size = count + 1, size + header.size
        if count > manifest.files or size > manifest.size:
            raise Damaged("it holds more than its manifest says")
        _check(header)
        if staging is None:
            continue
        if (folder := header.name.rpartition("/")[0]) != made:
            os.makedirs(f"{staging}/{folder}", exist_ok=True)
            made = folder
        if header.kind == FILE:
            _write(f"{staging}/{header.name}", header, archive.content())
            files[sys.intern(header.name)] = header.size, header.mtime
        else:
            links.append(header)
    if (count, size) != (manifest.files, manifest.size):
        raise Damaged("it is truncated")
    for header in links:
        os.symlink(header.link, path := f"{staging}/{header.name}")
        files[header.name] = stamp(os.lstat(path))
    return files


def _check(header: Header) -> None:
    parts = header.name.split("/")
    if not all(map(is_sibling, parts)):
        raise Damaged(f"the path {header.name!r} leads outside the workspace")
    if len(parts) > _DEEPEST:
        raise Damaged(f"a path is more than {_DEEPEST} directories deep")
    if not (header.kind == FILE or (header.kind == LINK and is_sibling(header.link))):
        raise Damaged(f"{header.name!r} is neither a file nor a link to its sibling")


def _write(path: str, header: Header, content: Iterable[memoryview]) -> None:
    mode = 0o755 if header.mode & 0o100 else 0o644
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        for part in content:
            while part:
                part = part[os.write(descriptor, part) :]
        os.utime(descriptor, (time.time() - UNREAD, header.mtime))  # ninja compares the second
    finally:
        os.close(descriptor)


class _Hashed:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self.hasher = blake3()

    def read(self, size: int) -> bytes:
        chunk = self._read(size)
        self.hasher.update(chunk)
        return chunk
