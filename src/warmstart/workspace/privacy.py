"""Whether a run may share the new files of its workspace. Nothing tells whose a file is, so if any
run would keep its own on the host, all of them stay.
"""

from collections.abc import Iterable
from pathlib import Path

from blake3 import blake3

from warmstart.probe.writes import PRIVATE
from warmstart.workspace.directory import SECRET, UNSEALED, Neighbour, Workspace

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def flag_secrets(workspace: Workspace, values: Iterable[str]) -> None:
    for name in _flags_for(values):
        workspace.flag(name)


def must_withhold(
    workspace: Workspace, neighbours: list[Neighbour], secrets: Iterable[str]
) -> bool:
    """Also if a neighbour that has compiled has a secret which this run cannot search for."""
    if workspace.disk.modified(PRIVATE) is not None:
        return True
    if any(PRIVATE in each.flags for each in neighbours):
        return True
    flags = {flag for each in neighbours if UNSEALED in each.flags for flag in each.flags}
    theirs = {flag for flag in flags if flag.startswith(SECRET)}
    return bool(theirs and theirs - _flags_for(secrets))


def _flags_for(values: Iterable[str]) -> set[str]:
    """Salted, so that a copy of the folder lets no one test guesses."""
    return {
        SECRET + blake3(_BOOT_ID.read_bytes() + ascii(value).encode()).hexdigest(8)
        for value in values
    }
