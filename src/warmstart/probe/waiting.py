"""Whom else this process keeps waiting, if it waits for another run's build."""

from __future__ import annotations

import contextlib
import os
import re
import sys


def holds_lock(folder: str) -> bool:
    """Whether it has a file there locked for itself alone, as compilers do around a build."""
    inside = os.path.realpath(folder) + os.sep
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError), open(f"/proc/self/fdinfo/{number}") as info:
            is_inside = os.readlink(f"/proc/self/fd/{number}").startswith(inside)
            if is_inside and re.search("^lock:.* WRITE ", info.read(), re.MULTILINE):
                return True
    return False


def ranks() -> int:
    """In its process group, itself among them."""
    group = getattr(sys.modules.get("torch.distributed"), "GroupMember", None)
    with contextlib.suppress(AttributeError):  # there is none yet
        return int(group.WORLD.size())  # type: ignore[union-attr]
    return 1
