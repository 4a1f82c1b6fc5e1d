"""Finds the generated source inside PyTorch's and vLLM's binary artifacts. It never unpickles.

Two layouts nest within each other. A *container* is a CRC32, then integers and fields with 64-bit
big-endian lengths. A *pickle* is read as opcodes, whose strings are the source.
"""

import pickletools
import re
import zlib
from collections.abc import Iterator

from warmstart.errors import WarmstartError

# Real artifacts nest five deep, and each level reads its bytes once or twice.
_DEEPEST = 12
_WORK_PER_BYTE = 40
_SHORTEST = 64  # nothing shorter holds a program
_LENGTH = re.compile(rb"(?=\0\0\0\0(?!\0\0\0[\0-\x3f])(....))", re.DOTALL)
_KERNEL = re.compile(r"^(\w{1,200}) = async_compile\.(cpp\w*|triton)\(", re.MULTILINE)


class NotAnArtifact(WarmstartError):
    """The message is the reason."""


def sources(content: bytes) -> list[tuple[str, str, str]]:
    """Each program once: its kind, a name for its file, and its text."""
    if not (is_pickle(content) or is_container(content)):
        looks_cut = content[:1] == b"\x80" or content[4:8] == bytes(4)
        raise NotAnArtifact(
            "it is truncated or damaged"
            if looks_cut
            else "it is not a snapshot, or an artifact of vLLM or Inductor"
        )
    reader = _ArtifactReader(len(content) * _WORK_PER_BYTE)
    found: dict[str, tuple[str, str]] = {}
    for text in reader.strings(content, 0):
        if "async_compile" in text and re.search(r"^\s{0,8}def call\(", text, re.MULTILINE):
            found.setdefault(text, ("wrapper", "output_code.py"))
            for kind, name, code in kernels(text):
                found.setdefault(code, (kind, name))
        elif text.lstrip().startswith("class ") and "def forward(" in text:
            found.setdefault(text, ("graph", "graph.py"))
    return [(kind, name, text) for text, (kind, name) in found.items()]


def fields(container: bytes) -> Iterator[tuple[int, int]]:
    return _ArtifactReader(len(container) * _WORK_PER_BYTE).fields(container)


def kernels(wrapper: str) -> Iterator[tuple[str, str, str]]:
    """The C++ and Triton that a wrapper holds as strings."""
    at = 0
    while match := _KERNEL.search(wrapper, at):
        start = wrapper.find("'''", match.end()) + 3
        if start < 3 or (at := wrapper.find("'''", start)) < 0:
            return
        is_triton = match[2] == "triton"
        kind, suffix = ("triton", "py") if is_triton else ("c++", "cpp")
        yield kind, f"{match[1]}.{suffix}", wrapper[start:at].lstrip("\n")


class _ArtifactReader:
    def __init__(self, allowance: int) -> None:
        self._allowance = allowance

    def strings(self, content: bytes, depth: int) -> Iterator[str]:
        self._spend(len(content))
        if depth > _DEEPEST:
            return
        if is_container(content):
            yield from self._in_container(content, depth)
        elif is_pickle(content):
            try:
                for _, value, _ in pickletools.genops(content):
                    if isinstance(value, str) and len(value) >= _SHORTEST:
                        yield value
                    elif isinstance(value, bytes | bytearray) and len(value) >= _SHORTEST:
                        yield from self.strings(bytes(value), depth + 1)
            except (ValueError, OverflowError, MemoryError):
                if depth == 0:  # further in, it was only bytes that began like a pickle
                    raise NotAnArtifact("it is truncated or damaged") from None

    def _in_container(self, content: bytes, depth: int) -> Iterator[str]:
        for start, end in self.fields(content):
            yield from self.strings(content[start:end], depth + 1)

    def fields(self, container: bytes) -> Iterator[tuple[int, int]]:
        """Where those are that are pickles or containers.

        Which integers are lengths depends on the version, so each is tried as one.
        """
        at = 4
        while match := _LENGTH.search(container, at):
            start, at = match.start() + 8, match.start() + 1
            if (end := start + int.from_bytes(match[1], "big")) <= len(container):
                self._spend(end - start)
                if is_pickle(field := container[start:end]) or is_container(field):
                    yield start, end
                    at = end

    def _spend(self, count: int) -> None:
        self._allowance -= count
        if self._allowance < 0:
            raise NotAnArtifact("its layout is not that of any known artifact")


def is_pickle(content: bytes) -> bool:
    return content[:1] == b"\x80" and b"\2" <= content[1:2] <= b"\5" and content.endswith(b".")


def is_container(content: bytes) -> bool:
    checksum = int.from_bytes(content[:4], "big")
    return len(content) > 12 and zlib.crc32(memoryview(content)[4:]) == checksum
