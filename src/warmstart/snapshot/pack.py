"""Write the body of a snapshot."""

import os
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

import msgspec
import xxhash
import zstandard
from blake3 import blake3

from warmstart.errors import WarmstartError
from warmstart.snapshot.contents import open_unseen, stamp
from warmstart.snapshot.manifest import check_limits
from warmstart.snapshot.secrets import HoldsSecret, Search
from warmstart.store.interface import CHUNK

# Four outrun a disk, and leave the server its cores. Each holds a few jobs in memory.
_MOST_THREADS, _JOB = 4, 4 * CHUNK


class Body(msgspec.Struct, frozen=True):
    digest: str
    files: int
    size: int
    digests: dict[str, str] = {}  # of each file as it was read, as `contents.digest` gives them


def pack(root: Path, paths: Iterable[str], secrets: Mapping[str, str], out: IO[bytes]) -> Body:
    """Compress the files into `out`. `secrets` maps values that must not be inside to names."""
    hasher = blake3()
    threads = min(_MOST_THREADS, len(os.sched_getaffinity(0)))
    settings = zstandard.ZstdCompressionParameters.from_level(3, threads=threads, job_size=_JOB)
    compressor = zstandard.ZstdCompressor(compression_params=settings).compressobj()

    def emit(compressed: bytes) -> None:
        hasher.update(compressed)
        out.write(compressed)

    size = 0
    digests: dict[str, str] = {}
    for path in sorted(paths):
        header = tarfile.TarInfo(path)
        for block in _blocks(root / path, header, Search(secrets), digests):
            emit(compressor.compress(block))
        size += header.size
        check_limits(len(digests), size)
    emit(compressor.compress(bytes(2 * tarfile.BLOCKSIZE)) + compressor.flush())
    return Body(hasher.hexdigest(), len(digests), size, digests)


def _blocks(
    path: Path, header: tarfile.TarInfo, search: Search, digests: dict[str, str]
) -> Iterator[bytes]:
    """Fill in `header` and its digest, and yield it as tar blocks."""
    if path.is_symlink():
        header.type, header.linkname = tarfile.SYMTYPE, os.readlink(path)
        digests[header.name] = os.fsencode(header.linkname).hex()
        yield header.tobuf()
        return
    with open_unseen(path) as file:
        status = os.fstat(file.fileno())
        header.size, header.mtime = stamp(status)
        header.mode = 0o755 if status.st_mode & 0o100 else 0o644
        yield header.tobuf()
        hasher = xxhash.xxh3_64()
        while chunk := file.read(CHUNK):
            hasher.update(chunk)
            if names := search.feed(chunk):
                raise HoldsSecret(header.name, names[0])
            yield chunk
        if (file.tell(), os.fstat(file.fileno()).st_mtime_ns) != (header.size, status.st_mtime_ns):
            raise WarmstartError(f"{header.name} is still being written")
    digests[header.name] = hasher.hexdigest()
    yield bytes(-header.size % tarfile.BLOCKSIZE)
