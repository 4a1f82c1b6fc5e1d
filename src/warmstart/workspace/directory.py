"""The directory that the runs of one key share on a host, and what they know of each other.

cache/      the compilers' caches, which a snapshot holds; `ledger.py` vouches for them
local/      caches that stay on this host
runs/<id>/  one run's socket, flags and scratch files; it locks this directory while it lives
writes/     a record of each write that a compiler has begun and not finished
unsealed    a run has ended, and left its compiles for a neighbour to seal
private     some unsealed files may not be shared, and their run has ended
holds-data  some of its code has a program's data baked in, which `--share-data` let into a store
agenda      what the run that has the turn to build is at work on
trusted     the keys whose signatures let a snapshot in; if there are none, any snapshot
"""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from warmstart.errors import WarmstartError, cause
from warmstart.identity.key import Key
from warmstart.probe.supervisor import HEARTBEAT
from warmstart.probe.writes import PRIVATE, WRITERS, WRITES
from warmstart.workspace.disk import Disk
from warmstart.workspace.files import Files

AGENDA, HOLDS_DATA = "agenda", "holds-data"
# A run's flags, each an empty file in its directory. While one is PRIVATE, no new file is shared.
UNSEALED = "unsealed"  # it has compiled since the last seal
BUILDING = "building"  # one of its ranks has missed, so no restore may let the next one hit
ACTIVE = "active"  # its time is when a compiler was last at work
SECRET = "secret-"  # a prefix: there is one such flag for each of its secrets, with a digest
SOCKET = "socket"  # there once its command has started
# Five missed heartbeats, as for a lease. It is also the longest wait for a neighbour's lock.
STOPPED_AFTER = 10.0
_TURN = "turn.lock"


class Neighbour(NamedTuple):
    folder: str
    flags: list[str]
    is_alive: bool
    is_stopped: bool  # as by Ctrl-Z


class Workspace:
    def __init__(self, key: Key, disk: Disk, trusted: frozenset[str] = frozenset()) -> None:
        self.key, self.disk, self.path = key, disk, disk.root
        self._trusted = trusted
        self._own = f"runs/{os.urandom(6).hex()}"
        self.cache, self.scratch = self.path / "cache", self.path / self._own
        self.files = Files(self.cache, self.scratch)
        self._alive = disk.lock(self._own)
        self._lasting_flags: set[str] = set()
        self.turn = disk.lock(_TURN)  # to contend for the lease, so that a host makes one claim

    @classmethod
    def open(cls, work_dir: Path, key: Key, trusted: frozenset[str]) -> "Workspace":
        """If the path is someone else's, or is in use under other trust, the run takes another.

        Artifacts embed the path, so that is another key.
        """
        own = key.plus("user", str(os.geteuid()))
        try:
            work_dir.mkdir(parents=True, exist_ok=True)
            if os.statvfs(work_dir).f_flag & os.ST_NOEXEC:
                raise WarmstartError(
                    f"{work_dir} is mounted noexec, so no kernel could load; see --work-dir"
                )
            for each in key, own, own.plus("trust", " ".join(sorted(trusted)) or "anything"):
                workspace = cls(each, Disk(cls.path_of(work_dir, each)), trusted)
                if workspace.enter():
                    return workspace
        except OSError as error:
            why = f"cannot make a workspace in {work_dir} ({cause(error)}); see --work-dir"
            raise WarmstartError(why) from error
        raise WarmstartError(f"{workspace.path} belongs to another user; see --work-dir")

    @staticmethod
    def path_of(work_dir: Path, key: Key) -> Path:
        return work_dir / f"warmstart-{key.digest}"

    def enter(self) -> bool:
        """Also again, to put back what a cleaner took. False if this run may not use it."""
        for _ in range(5):
            # Its last user may remove it at any point.
            with contextlib.suppress(FileNotFoundError):
                if not self.disk.make_root():
                    return False
                with self.exclusively():
                    if not self._adopt():
                        return False
                    for folder in ("cache", WRITES, "runs", self._own):
                        self.disk.make(folder)
                    for name in sorted(self._lasting_flags):
                        self.flag(name)
                    return self._alive.acquire()
        raise OSError(errno.ENOENT, "It keeps being removed")

    @property
    def is_intact(self) -> bool:
        has_record = not self._trusted or bool(self.disk.read("trusted"))
        return self._alive.is_held and has_record and self.disk.modified("cache") is not None

    def close(self) -> None:
        """If it has neither sealed its files nor handed them over, it will count as killed."""
        self.turn.release()
        with contextlib.suppress(OSError), self.exclusively():
            if not (self.has_flag(UNSEALED) or self.has_flag(PRIVATE)):
                self.disk.remove(self._own)
            is_needed = self.disk.names("runs") or self.disk.modified("state.json")
            if not (is_needed or self.disk.has_files("cache") or self.disk.has_files("local")):
                self.disk.remove("")
        self._alive.release()

    @contextlib.contextmanager
    def locked(self, name: str, patience: float) -> Iterator[bool]:
        lock = self.disk.lock(name)
        try:
            yield lock.acquire(patience) and lock.is_held
        finally:
            lock.release()

    @contextlib.contextmanager
    def exclusively(self, patience: float = STOPPED_AFTER) -> Iterator[None]:
        """Around each short change of state, and never while the store is in use."""
        began = self.disk.now()
        with self.locked("", patience) as has_it:
            if not has_it and self.disk.now() - began < patience / 2:
                raise FileNotFoundError(errno.ENOENT, "It has been removed")
            if not has_it:
                raise TimeoutError(errno.ETIMEDOUT, "Another run on this host keeps it locked")
            yield

    def without_writers(self, patience: float) -> contextlib.AbstractContextManager[bool]:
        """While it holds, whatever is in `writes/` is a write that was killed."""
        return self.locked(WRITERS, patience)

    def neighbours(self) -> list[Neighbour]:
        """The other runs, live or dead. Call it `exclusively`."""
        found = []
        for folder in sorted({f"runs/{name}" for name in self.disk.names("runs")} - {self._own}):
            with contextlib.suppress(FileNotFoundError), self.locked(folder, 0) as is_dead:
                beat = self.disk.modified(f"{folder}/{HEARTBEAT}")
                is_stopped = beat is not None and self.disk.now() - beat > STOPPED_AFTER
                found.append(Neighbour(folder, self.disk.names(folder), not is_dead, is_stopped))
        return found

    def is_alone(self) -> bool:
        return not any(each.is_alive for each in self.neighbours())

    def flag(self, name: str, is_set: bool = True) -> None:
        if name == PRIVATE or name.startswith(SECRET):
            (self._lasting_flags.add if is_set else self._lasting_flags.discard)(name)
        (self.disk.touch if is_set else self.disk.remove)(f"{self._own}/{name}")

    def has_flag(self, name: str) -> bool:
        return self.disk.modified(f"{self._own}/{name}") is not None

    def beat(self) -> None:
        """Shows neighbours, and the probe, that this run is not stopped."""
        self.flag(HEARTBEAT)
        if self.turn.is_held:
            self.disk.touch(_TURN)

    def builder(self) -> tuple[str, float | None]:
        """Whom the run that has the turn waits for, or its own name; and its last heartbeat."""
        return os.fsdecode(self.disk.read(_TURN)), self.disk.modified(_TURN)

    def name_builder(self, name: str) -> None:
        if self.turn.is_held and self.builder()[0] != name:
            self.disk.write(_TURN, name.encode(errors="replace"))

    def empty(self) -> None:
        """As on a fresh host. Call it `exclusively`, and alone."""
        for name in (
            "version",
            "state.json",
            "cache",
            "local",
            WRITES,
            UNSEALED,
            PRIVATE,
            HOLDS_DATA,
        ):
            self.disk.remove(name)
        for folder in ("cache", WRITES):
            self.disk.make(folder)

    @property
    def is_plain(self) -> bool:
        """Whether a developer may have edited its files."""
        return self.disk.modified("plain") is not None

    @property
    def holds_data(self) -> bool:
        return self.disk.modified(HOLDS_DATA) is not None

    def _adopt(self) -> bool:
        """All who use it at one time trust the same keys: each runs what the others restore."""
        before, trusted = frozenset(os.fsdecode(self.disk.read("trusted")).split()), self._trusted
        if before == trusted:
            return True
        if before or not self._alive.is_held:  # or else a cleaner has taken this run's record
            if not self.is_alone():
                return False
            if trusted and not (before and before <= trusted):  # it was filled under weaker trust
                self.empty()
        self.disk.write("trusted", "\n".join(sorted(trusted)).encode())
        return True
