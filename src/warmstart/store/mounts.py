"""Tells whether a path is on a FUSE mount, without a call that such a mount could hold up."""

import contextlib
import os
import re
from pathlib import Path

# Links are followed only on these, which always answer.
_LOCAL = ("ext", "xfs", "btrfs", "zfs", "f2fs", "overlay", "tmpfs")
_MOST_LINKS = 40  # as Linux allows


def is_on_fuse(path: Path) -> bool:
    kinds = _kinds()
    if not any(map(_is_fuse, kinds.values())):
        return False
    here, rest, links = "/", [*path.parts[1:]], 0
    while True:
        # A root on FUSE, as in a container without privileges, holds warmstart itself too.
        mount = max(
            (each for each in kinds if Path(here).is_relative_to(each)), key=len, default=""
        )
        if mount and not kinds[mount].startswith(_LOCAL):
            return any(
                _is_fuse(kind) for at, kind in kinds.items() if Path(here, *rest).is_relative_to(at)
            )
        if not rest or links > _MOST_LINKS:
            return False
        parent, here = here, os.path.normpath(os.path.join(here, rest.pop(0)))
        with contextlib.suppress(OSError):
            if here not in kinds:
                target = Path(parent, os.readlink(here))
                here, rest, links = "/", [*target.parts[1:], *rest], links + 1


def _is_fuse(kind: str) -> bool:
    return kind.partition(".")[0] == "fuse"


def _kinds() -> dict[str, str]:
    """The type of file system at each mount point but the root."""
    with contextlib.suppress(OSError), open("/proc/self/mounts", "rb") as file:
        rows = [line.split(b" ") for line in file]
        return {_unescape(row[1]): os.fsdecode(row[2]) for row in rows if row[1] != b"/"}
    return {}


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), field))
