"""Write the body of a snapshot."""

import os
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

import msgspec
import zstandard
from blake3 import blake3

from warmstart.errors import WarmstartError
from warmstart.snapshot.contents import stamp
from warmstart.snapshot.manifest import check_limits
from warmstart.store.interface import CHUNK

# Four outrun a disk, and leave the server its cores. Each holds a few jobs in memory.
_MOST_THREADS, _JOB = 4, 4 * CHUNK


class Body(msgspec.Struct, frozen=True):
    digest: str
    files: int
    size: int


def pack(root: Path, paths: Iterable[str], secrets: Mapping[str, str], out: IO[bytes]) -> Body:
    """Compress the files into `out`. `secrets` maps values that must not be inside to names."""
    hasher = blake3()
    threads = min(_MOST_THREADS, len(os.sched_getaffinity(0)))
    settings = zstandard.ZstdCompressionParameters.from_level(3, threads=threads, job_size=_JOB)
    compressor = zstandard.ZstdCompressor(compression_params=settings).compressobj()
    needles = {os.fsencode(value): name for value, name in secrets.items()}

    def emit(compressed: bytes) -> None:
        hasher.update(compressed)
        out.write(compressed)

    files = size = 0
    for path in sorted(paths):
        member = tarfile.TarInfo(path)
        for block in _blocks(root / path, member, needles):
            emit(compressor.compress(block))
        files += 1
        size += member.size
        check_limits(files, size)
    emit(compressor.compress(bytes(2 * tarfile.BLOCKSIZE)) + compressor.flush())
    return Body(hasher.hexdigest(), files, size)


def _blocks(path: Path, member: tarfile.TarInfo, secrets: Mapping[bytes, str]) -> Iterator[bytes]:
    """Fill in `member`, and yield it as tar blocks."""
    if path.is_symlink():
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
        yield member.tobuf()
        return
    overlap = max(map(len, secrets), default=1)
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        member.size, member.mtime = stamp(status)
        member.mode = 0o755 if status.st_mode & 0o100 else 0o644
        yield member.tobuf()
        window = b""
        while chunk := file.read(CHUNK):
            window = window[-overlap:] + chunk
            for value, name in secrets.items():
                if value in window:
                    raise WarmstartError(f"{member.name} holds the value of {name}")
            yield chunk
        if (file.tell(), os.fstat(file.fileno()).st_mtime_ns) != (member.size, status.st_mtime_ns):
            raise WarmstartError(f"{member.name} is still being written")
    yield bytes(-member.size % tarfile.BLOCKSIZE)
