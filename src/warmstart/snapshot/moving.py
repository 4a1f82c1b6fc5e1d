"""Makes the unpacked files of one workspace serve in another, whose path may have any length.

A path is replaced where it is read as one: in text, and in the strings of pickles, however deep
they nest. Nothing is unpickled. Machine code holds it only for a debugger, and stays as it is.
"""

import contextlib
import itertools
import mmap
import os
import pickle
import pickletools
import re
import shutil
import zlib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import msgspec

from warmstart.snapshot.artifacts import NotAnArtifact, fields, is_container, is_pickle
from warmstart.snapshot.contents import Stamp, open_unseen, stamp

# Inductor's C++ kernels, its tests of the compiler, and graphs that call either them or oneDNN.
_is_cpu_file = re.compile(r"(?!.*triton).*(?:\.so|\.cpp|/isa/.*)").fullmatch
_CPU_MARKS = b"cpp_prefix.h", b"ops.mkldnn.", b"ops.onednn."
# The opcodes that hold a string or bytes: the size of their length, and their form with a long one.
_SIZED = {
    **{op[0]: (n, pickle.BINUNICODE) for op, n in [(b"\x8c", 1), (pickle.BINUNICODE, 4)]},
    **{op[0]: (n, pickle.BINBYTES) for op, n in [(b"C", 1), (pickle.BINBYTES, 4)]},
}

Replace = Callable[[bytes], bytes]


class Move(msgspec.Struct, frozen=True):
    source: str  # the two workspaces
    target: str
    folders: Mapping[str, str]  # those to take, and their new names
    without_cpu: Collection[str] = ()  # those of them from which to leave out Inductor's C++

    def apply(self, staging: Path, files: Mapping[str, Stamp]) -> dict[str, Stamp]:
        """Returns the files that it has kept, as they now are."""
        kept, source = {}, os.fsencode(self.source)
        for path, before in files.items():
            folder, _, rest = path.partition("/")
            if folder not in self.folders:
                continue
            file = staging / path
            if folder in self.without_cpu and (_is_cpu_file(path) or _holds(file, *_CPU_MARKS)):
                file.unlink()
                continue
            after = self._rewrite(file) if _holds(file, source) else before
            kept[f"{self.folders[folder]}/{rest}"] = after
        for entry in list(staging.iterdir()):
            if entry.name not in self.folders:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        for old, new in self.folders.items():
            with contextlib.suppress(FileNotFoundError):
                (staging / old).rename(staging / new)
        return kept

    def _rewrite(self, file: Path) -> Stamp:
        status, content = file.stat(), file.read_bytes()
        with contextlib.suppress(ValueError, OverflowError, RecursionError, NotAnArtifact):
            if (moved := replaced(content, os.fsencode(self.source), self._replace)) != content:
                file.write_bytes(moved)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        return stamp(file.stat())

    def _replace(self, text: bytes) -> bytes:
        def new(found: re.Match[bytes]) -> bytes:
            folder = os.fsdecode(found[1] or b"")
            inside = folder and f"/cache/{self.folders.get(folder, folder)}"
            return os.fsencode(self.target + inside)

        return re.sub(re.escape(os.fsencode(self.source)) + rb"(?:/cache/([\w-]+))?", new, text)


def replaced(content: bytes, path: bytes, replace: Replace) -> bytes:
    """With `replace` applied to each text in it that holds the path."""
    if path not in content:
        return content
    if is_pickle(content):
        return _in_pickle(content, path, replace)
    if is_container(content):
        return _in_container(content, path, replace)
    return content if b"\0" in content else replace(content)


def _in_pickle(content: bytes, path: bytes, replace: Replace) -> bytes:
    """Frames would have the wrong lengths, and a pickle does without them."""
    starts = [at or 0 for _, _, at in pickletools.genops(content)]
    parts = []
    for start, end in itertools.pairwise([*starts, len(content)]):
        part = content[start:end]
        if part[0] in _SIZED and path in part:
            width, opcode = _SIZED[part[0]]
            value = replaced(part[1 + width :], path, replace)
            part = opcode + len(value).to_bytes(4, "little") + value
        if part[:1] != pickle.FRAME:
            parts.append(part)
    return b"".join(parts)


def _in_container(content: bytes, path: bytes, replace: Replace) -> bytes:
    body, at = bytearray(), 4
    for start, end in fields(content):
        field = replaced(content[start:end], path, replace)
        body += content[at : start - 8] + len(field).to_bytes(8, "big") + field
        at = end
    body += content[at:]
    return zlib.crc32(body).to_bytes(4, "big") + body


def _holds(file: Path, *texts: bytes) -> bool:
    if file.is_symlink() or not file.stat().st_size:
        return False
    with open_unseen(file) as f, mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ) as content:
        return any(content.find(text) >= 0 for text in texts)
