"""A killed build of an extension (torch 2.13) leaves a `lock` file, and the next waits for ever.

Here the holder signs that file with its kernel's boot id, and keeps a `flock` on it. So another
process on that machine can tell when the holder is gone. Any other `lock` is waited for as usual.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from pathlib import Path
from typing import Any

from ...hooks import Call, Kind, hook


@hook(Kind.REPAIR, "torch.utils.file_baton", "FileBaton.try_acquire(self) -> bool | None")
def _outlive_holder(call: Call, self: Any) -> Any:
    machine = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    while (acquired := call()) is False:
        with contextlib.suppress(FileNotFoundError), open(self.lock_file_path, "rb") as file:
            if file.read() != machine:
                break
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(file.fileno()), os.stat(self.lock_file_path)):
                os.unlink(self.lock_file_path)
    if acquired is True:
        with contextlib.suppress(OSError):  # as on a mount that has no locks
            fcntl.flock(self.fd, fcntl.LOCK_EX)
            Path(self.lock_file_path).write_bytes(machine)
    return acquired
