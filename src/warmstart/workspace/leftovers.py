"""Tells which unsealed files may be half written. All others are finished work, and are kept."""

import math
import re
from collections.abc import Iterable, Sequence

from warmstart.identity.fit import cache_of, is_hooked
from warmstart.probe.supervisor import HEARTBEAT
from warmstart.probe.writes import END, WRITES
from warmstart.workspace.damage import SAVING
from warmstart.workspace.directory import Neighbour, Workspace
from warmstart.workspace.disk import Disk
from warmstart.workspace.usage import whole_artifacts

# From when until when, by the clock that stamps files.
Period = tuple[float, float]
ALWAYS: Period = -math.inf, math.inf

# A record that stands for a write of any file at any time.
_OF_EVERYTHING = f"{WRITES}/everything"


def doubt_everything(disk: Disk) -> None:
    disk.make(WRITES)
    disk.touch(_OF_EVERYTHING)


def doubts_everything(disk: Disk) -> bool:
    return disk.modified(_OF_EVERYTHING) is not None


def lift_doubt(disk: Disk) -> None:
    disk.remove(_OF_EVERYTHING)


def interrupted_writes(disk: Disk) -> list[Period]:
    """With the writes that are under way, unless it is called `without_writers`."""
    if doubts_everything(disk):
        return [ALWAYS]
    records = [f"{WRITES}/{name}" for name in disk.names(WRITES) if not name.endswith(END)]
    return [(disk.modified(each) or 0.0, disk.modified(each + END) or math.inf) for each in records]


def forget_writes(disk: Disk) -> None:
    for name in disk.names(WRITES):
        disk.remove(f"{WRITES}/{name}")


def crashes(disk: Disk, neighbours: Iterable[Neighbour]) -> list[Period]:
    """Before the host last started, and in the last moments of each run that was killed."""
    found = [(-math.inf, disk.booted_at())]
    for each in neighbours:
        if not each.is_alive:
            last_seen = disk.modified(f"{each.folder}/{HEARTBEAT}") or 0.0
            found.append((last_seen - SAVING, math.inf))
    return found


def is_within(when: float, periods: Sequence[Period]) -> bool:
    return any(began <= when <= ended for began, ended in periods)


def written_within(workspace: Workspace, paths: set[str], periods: Sequence[Period]) -> set[str]:
    """Those of the paths whose artifacts have a file that changed then."""
    files = {path: workspace.files.look(path) for path in paths} if periods else {}
    changed = [path for path, file in files.items() if not file or is_within(file.changed, periods)]
    return whole_artifacts(changed, paths)


def cut_short(workspace: Workspace, paths: set[str], interrupted: Sequence[Period]) -> set[str]:
    """Those that an interrupted write may have left. Other processes may have written meanwhile,
    and a file that was renamed into place is whole whoever wrote it.
    """
    if ALWAYS not in interrupted:
        paths = {path for path in paths if not _is_renamed_into_place(path)}
    return written_within(workspace, paths, interrupted)


def _is_renamed_into_place(path: str) -> bool:
    cache = cache_of(path)
    return cache is not None and bool(
        re.fullmatch(cache.atomic, path.partition("/")[2], re.VERBOSE)
    )


def unwatched(workspace: Workspace, paths: set[str]) -> set[str]:
    """Those that no record would tell of: a cache's that has no hook, and what a crash emptied."""

    def is_watched(path: str) -> bool:
        file = workspace.files.look(path)
        return bool(is_hooked(path) and file and file.stamp[0])

    return whole_artifacts((path for path in paths if not is_watched(path)), paths)
