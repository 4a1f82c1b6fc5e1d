"""What this process is, as only it can tell. A launcher may have started any Python in any way."""

from __future__ import annotations

import os
import sys


def describe() -> dict[str, object]:
    """For the supervisor, which reads it as an `Introduction`."""
    with open("/proc/self/cmdline", "rb") as file:  # the program may have changed `sys.argv`
        argv = [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]
    return {
        "argv": getattr(sys, "orig_argv", argv),
        "environ": dict(os.environ),
        "directory": os.readlink("/proc/self/cwd"),
        "cores": len(os.sched_getaffinity(0)),
        "interpreter": {
            "executable": sys.executable or "",
            "version": sys.version,
            "prefix": sys.prefix,
            "path": [entry for entry in sys.path[1:] if isinstance(entry, str)],
        },
    }


def distributions(path: list[str]) -> list[tuple[str, str]]:
    """The name and the folder of each distribution's metadata, in the order that imports see."""
    return [
        (name, entry)
        for entry in path
        if os.path.isdir(entry) and os.access(entry, os.R_OK)
        for name in sorted(os.listdir(entry))
        if name.endswith((".dist-info", ".egg-info"))
    ]
