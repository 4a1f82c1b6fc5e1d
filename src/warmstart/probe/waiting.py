"""Whom else this process keeps waiting, if it waits for another run's build."""

from __future__ import annotations

import contextlib
import os
import re
import sys

from . import variables


def holds_lock(folder: str) -> bool:
    """Whether it has a file there locked for itself alone, as compilers do around a build."""
    inside = os.path.realpath(folder) + os.sep
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError), open(f"/proc/self/fdinfo/{number}") as info:
            is_inside = os.readlink(f"/proc/self/fd/{number}").startswith(inside)
            if is_inside and re.search("^lock:.* WRITE ", info.read(), re.MULTILINE):
                return True
    return False


def rank() -> tuple[int, int]:
    """The process id of the rank that this process is or works for, and the size of its group."""
    group = getattr(sys.modules.get("torch.distributed"), "GroupMember", None)
    with contextlib.suppress(AttributeError):  # there is none yet
        return os.getpid(), int(group.WORLD.size())  # type: ignore[union-attr]
    pid, _, size = os.environ.get(variables.RANK, f"{os.getpid()} 1").partition(" ")
    return int(pid), int(size)
