"""The head of a snapshot: what it holds, and the hash that commits to the rest of the file."""

import io
import struct
import tarfile
from collections.abc import Callable

import msgspec
import zstandard
from blake3 import blake3

from warmstart.errors import WarmstartError, cause

# A frame that zstd skips: its magic number, its size, and in it the length of the next frame.
_PREAMBLE = struct.Struct("<III")
_SKIPPABLE = 0x184D2A50
# A manifest with 1,000 packages and 100,000 compiles takes 2 MB.
MAX_HEAD = 16 << 20


class Unusable(WarmstartError):
    """A snapshot is damaged, or is not what its name says. The message is the reason."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    generation: int
    build: str  # chosen at random by the first generation, and kept by all that grow from it
    factors: dict[str, str]
    created: str
    compiles: list[str]  # a digest for each compile whose result is inside
    compile_seconds: float
    models: list[tuple[str, str]] = []  # what the command asked the hub for: name and revision
    proven: bool = (
        False  # `compile` restarted the command from these files, and it compiled nothing
    )
    files: int
    size: int  # of the files, unpacked
    body: str  # BLAKE3 of all that follows the head


def digest(head: bytes) -> str:
    """The hash in a snapshot's name."""
    return blake3(head).hexdigest(16)


def encode_head(manifest: Manifest) -> bytes:
    content = msgspec.json.format(msgspec.json.encode(manifest))
    member = tarfile.TarInfo("manifest.json")
    member.size = len(content)
    padding = bytes(-len(content) % tarfile.BLOCKSIZE)
    frame = zstandard.compress(member.tobuf() + content + padding)
    return _PREAMBLE.pack(_SKIPPABLE, 4, len(frame)) + frame


def read_head(read: Callable[[int], bytes], expected: str) -> Manifest:
    """Take the head from the start of a snapshot. Nothing is parsed before its hash is checked."""
    preamble = read(_PREAMBLE.size)
    if len(preamble) < _PREAMBLE.size:
        raise Unusable("it is truncated")
    length = _PREAMBLE.unpack(preamble)[2]
    if length > MAX_HEAD or digest(preamble + (frame := read(length))) != expected:
        raise Unusable("its manifest does not match its name")
    try:
        head = zstandard.ZstdDecompressor().stream_reader(frame).read(MAX_HEAD)
        with tarfile.open(fileobj=io.BytesIO(head), mode="r:") as archive:
            member = archive.getmember("manifest.json")
        content = head[member.offset_data : member.offset_data + member.size]
        return msgspec.json.decode(content, type=Manifest)
    except (zstandard.ZstdError, tarfile.TarError, KeyError, ValueError) as error:
        raise Unusable(f"its manifest is unreadable: {cause(error)}") from error
