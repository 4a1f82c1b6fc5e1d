"""Read the body of a snapshot into an empty staging directory.

The rules are narrower than tarfile's `data` filter, which leaves nothing to resolve or follow:
only files and links, only plain relative names, only links to siblings, and links made last.
"""

import errno
import io
import os
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, cast

import zstandard
from blake3 import blake3

from warmstart.errors import cause
from warmstart.snapshot.contents import is_sibling
from warmstart.snapshot.manifest import MALFORMED, Damaged, Manifest
from warmstart.store.interface import CHUNK

# Real caches nest about ten deep.
_DEEPEST = 100
_LARGEST_HEADER = 16_384  # a path and a link, each as long as Linux allows


def unpack(read: Callable[[int], bytes], manifest: Manifest, staging: Path | None) -> None:
    """Raises Damaged unless the body is what the manifest commits to. None writes no file."""
    source = _Hashed(read)
    stream = zstandard.ZstdDecompressor().stream_reader(cast(BinaryIO, source), read_size=CHUNK)
    try:
        # Mode "r:" only ever seeks forwards, and spares the copies that mode "r|" makes.
        with tarfile.open(fileobj=cast(BinaryIO, _Headers(stream)), mode="r:") as archive:
            _extract(archive, stream, manifest, staging)
    except MALFORMED as error:
        raise Damaged(f"it is damaged: {cause(error)}") from error
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTDIR, errno.ENAMETOOLONG):
            raise Damaged(f"its files cannot be laid out: {cause(error)}") from error
        raise  # the fault is this host's, such as a full disk
    while source.read(CHUNK):
        pass
    if source.hasher.hexdigest() != manifest.body:
        raise Damaged("its content does not match its hash")


def _extract(
    archive: tarfile.TarFile, stream: BinaryIO, manifest: Manifest, staging: Path | None
) -> None:
    files = size = 0
    links: dict[Path, str] = {}
    folder = None
    while member := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]  # it would keep every header
        files, size = files + 1, size + member.size
        if files > manifest.files or size > manifest.size or member.size < 0:
            raise Damaged("it holds more than its manifest says")
        if not all(map(is_sibling, member.name.split("/"))):
            raise Damaged(f"the path {member.name!r} leads outside the workspace")
        if member.name.count("/") > _DEEPEST:
            raise Damaged(f"a path is more than {_DEEPEST} directories deep")
        is_file = member.type == tarfile.REGTYPE and not member.issparse()
        if not (is_file or (member.issym() and is_sibling(member.linkname))):
            raise Damaged(f"{member.name!r} is neither a file nor a link to its sibling")
        if staging is None:
            continue
        path = staging / member.name
        if path.parent != folder:
            folder = path.parent
            folder.mkdir(parents=True, exist_ok=True)
        if is_file:
            _write(stream, member, path)
        else:
            links[path] = member.linkname
    if (files, size) != (manifest.files, manifest.size):
        raise Damaged("it is truncated")
    for path, target in links.items():
        path.symlink_to(target)


def _write(stream: BinaryIO, member: tarfile.TarInfo, path: Path) -> None:
    mode = 0o755 if member.mode & 0o100 else 0o644
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        left = member.size
        while left:
            if not (chunk := stream.read(min(left, CHUNK))):
                raise Damaged("it is truncated")
            left -= file.write(chunk)
    os.utime(path, (member.mtime, member.mtime))  # ninja compares them


class _Headers:
    """What tarfile sees of the stream. It reads a header whole, at whatever size that claims."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LARGEST_HEADER:
            raise Damaged("a file's header is too large")
        return self._stream.read(size)


class _Hashed(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self.hasher = blake3()

    def read(self, size: int = -1) -> bytes:
        chunk = self._read(size)
        self.hasher.update(chunk)
        return chunk
