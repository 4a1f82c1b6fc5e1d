"""Finds the command's processes that have loaded a framework without the probe."""

import contextlib
import os
import time

import psutil

from warmstart.identity.programs import is_python
from warmstart.probe import presence
from warmstart.probe.catalogue import COMPILERS

_LIBRARIES = {
    os.fsencode(library): name for name, each in COMPILERS.items() for library in each.libraries
}
_PROBE = os.fsencode(presence.FILE)
# Of the fields of /proc/PID/stat after the name: its start, and three addresses that an exec moves.
_IDENTITY = 19, 23, 25, 45


class UnprobedSearch:
    def __init__(self, root: int, *, spare_present: bool = False) -> None:
        """With `spare_present`, processes that are there already are no business of this run."""
        self._root = root
        self._cleared: set[tuple[object, ...]] = set()
        self._spared = {*self._descendants()} if spare_present else set()
        self._pythons: dict[int, float] = {}

    def find(self) -> str | None:
        """Describes one."""
        for process in self._descendants():
            with contextlib.suppress(OSError, psutil.Error):
                if process not in self._spared and (name := self._unprobed(process.pid)):
                    return f"process {process.pid} ({process.name()}) has loaded {name}"
        return None

    def oldest_python(self) -> float:
        """Seconds for which a Python among them has been seen to run."""
        now, ages = time.monotonic(), [0.0]
        for process in self._descendants():
            with contextlib.suppress(psutil.Error):
                if is_python(process.name()):
                    ages.append(now - self._pythons.setdefault(process.pid, now))
        return max(ages)

    def _descendants(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self._root).children(recursive=True)
        return []

    def _unprobed(self, pid: int) -> str | None:
        """A server's map is long, and to read it holds the server up. So that is done once."""
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        identity = pid, *(field for at, field in enumerate(fields) if at in _IDENTITY)
        if identity in self._cleared:
            return None
        with open(f"/proc/{pid}/maps", "rb") as file:
            mapped = file.read()
        if _PROBE in mapped:
            self._cleared.add(identity)
            return None
        # The map is read in pieces, between which the process may have moved on.
        if _framework_in(mapped):
            with open(f"/proc/{pid}/maps", "rb") as file:
                mapped = file.read()
        return None if _PROBE in mapped else _framework_in(mapped)


def _framework_in(mapped: bytes) -> str | None:
    """A profiler, such as the py-spy that SGLang starts, maps a library only to read it."""
    code = b"\n".join(line for line in mapped.splitlines() if b" r-xp " in line)
    return next((name for library, name in _LIBRARIES.items() if library in code), None)
