"""This host's workspaces that no run is using. Each can be restored again, or rebuilt."""

import contextlib
import os
import re
import stat
import time
from pathlib import Path

import msgspec

from warmstart.errors import WarmstartError
from warmstart.identity.key import Key
from warmstart.workspace.directory import Workspace
from warmstart.workspace.disk import Disk
from warmstart.workspace.files import room
from warmstart.workspace.ledger import Ledger

# Enough for a host that takes turns among a few models, and a week covers a holiday.
MOST_IDLE = 8
LONGEST_IDLE = 7 * 86_400.0

_is_workspace = re.compile("warmstart-[0-9a-f]{32}").fullmatch


class Idle(msgspec.Struct, frozen=True):
    path: Path
    age: float  # seconds since a run entered or left it

    @property
    def size(self) -> int:
        files = (os.path.join(at, name) for at, _, names in os.walk(self.path) for name in names)
        with contextlib.suppress(FileNotFoundError):
            return sum(os.lstat(file).st_size for file in files)
        return 0


def workspaces(work_dir: Path) -> list[Idle]:
    """This user's, the most recently used first. `remove` tells whether one really is idle."""
    found = []
    for path in work_dir.glob("warmstart-*"):
        with contextlib.suppress(OSError):
            status = path.lstat()
            is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
            if is_ours and _is_workspace(path.name):
                found.append(Idle(path, time.time() - (path / "runs").stat().st_mtime))
    return sorted(found, key=lambda each: each.age)


def remove(each: Idle, *, even_pulled: bool, dry_run: bool = False) -> bool:
    """One of `--plain` never goes, since it may hold the only copy of someone's edits."""
    workspace = Workspace(Key({}, ""), Disk(each.path))
    with contextlib.suppress(FileNotFoundError, TimeoutError), workspace.exclusively(0):
        is_kept = workspace.is_plain or (not even_pulled and Ledger(workspace).read().pulled)
        if is_kept or not workspace.is_alone() or workspace.disk.has_daemon():
            return False
        if not dry_run:
            workspace.empty()  # first, so that a kill from here on leaves nothing that misleads
            workspace.disk.remove("")
        return True
    return False


def make_room(work_dir: Path) -> None:
    """Raises WarmstartError if a compiler could not write there, as it could to its own cache."""
    if os.path.isdir(work_dir) and room(work_dir) < 0:
        for each in reversed(workspaces(work_dir)):
            if room(work_dir) < 0:
                remove(each, even_pulled=False)
        if room(work_dir) < 0:
            raise WarmstartError(f"{work_dir} is full; see --work-dir")


def bound(work_dir: Path) -> None:
    for rank, each in enumerate(workspaces(work_dir)):
        if rank > MOST_IDLE or each.age > LONGEST_IDLE:  # the first is this run's own
            remove(each, even_pulled=False)
