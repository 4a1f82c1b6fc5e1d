"""The files that a C++ or CUDA build reads."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
from pathlib import Path

# What makes a command compile, and write its list of headers to a file.
_OUTPUTS = re.compile(
    r" (?:-M?MD|--generate-dependencies-with-compile|-c|(?:-MF|--dependency-output|-o) \S+)(?= |$)"
)
_CHUNK = 1 << 20


def file_digest(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def read_by(command: str, folder: Path) -> list[Path] | None:
    """The source and headers that a compile command would read now. None if it would fail.

    The preprocessor says so itself, and so no way of naming or finding a header escapes.
    """
    listing = f"{_OUTPUTS.sub('', command)} -M"
    done = subprocess.run(
        listing, shell=True, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
    )
    return None if done.returncode else prerequisites(done.stdout, folder)


def prerequisites(rule: bytes, folder: Path) -> list[Path]:
    """Of a rule for make, as a compiler that ran in that folder has written it."""
    listed = os.fsdecode(rule).replace("\\\n", " ").partition(":")[2]
    words = re.findall(r"(?:\\.|\S)+", listed)
    return [folder / re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words]
