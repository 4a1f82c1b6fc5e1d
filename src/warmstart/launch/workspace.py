"""The node-local directory that the runs of one key share, and which of them are using it.

cache/     the compilers' caches, which a snapshot holds
local/     caches that stay on this host
runs/<id>/ one run's socket and scratch files; it holds a lock on this directory while it lives
trusted    the keys whose signatures let a snapshot in; if there are none, any snapshot
*.lock, version, state.json   see `ledger.py` and `gate.py`
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from warmstart.errors import WarmstartError, cause
from warmstart.identity.key import Key
from warmstart.launch.locks import Lock, locked
from warmstart.probe.supervisor import UNSEALED


class Workspace:
    def __init__(self, key: Key, path: Path) -> None:
        self.key = key
        self.path = path
        self.cache = path / "cache"
        self.scratch = path / "runs" / os.urandom(6).hex()
        self._alive = Lock(self.scratch)

    @classmethod
    def open(cls, work_dir: Path, key: Key, trusted: frozenset[str]) -> "Workspace":
        """If the path is someone else's, or is in use under other trust, the run takes another.

        Artifacts embed the path, so that is another key.
        """
        own = key.plus("user", str(os.geteuid()))
        keys = key, own, own.plus("trust", " ".join(sorted(trusted)) or "anything")
        try:
            work_dir.mkdir(parents=True, exist_ok=True)
            if os.statvfs(work_dir).f_flag & os.ST_NOEXEC:
                raise WarmstartError(f"{work_dir} is mounted noexec, so no kernel could load")
            for candidate in keys:
                workspace = cls(candidate, work_dir / f"warmstart-{candidate.digest}")
                if workspace._enter(trusted):
                    return workspace
        except OSError as error:
            raise WarmstartError(
                f"cannot make a workspace in {work_dir} ({cause(error)})"
            ) from error
        raise WarmstartError(f"{workspace.path} belongs to another user")

    def close(self) -> None:
        """Leave. The last run out of a workspace that holds nothing removes it."""
        with contextlib.suppress(OSError), self.exclusively():
            if not (self.scratch / UNSEALED).exists():
                shutil.rmtree(self.scratch, ignore_errors=True)
            self._alive.release()
            folders = self.cache, self.path / "local"
            in_use = any(self.path.glob("runs/*"))
            has_files = any(names for folder in folders for _, _, names in os.walk(folder))
            if not (in_use or has_files or (self.path / "state.json").exists()):
                shutil.rmtree(self.path, ignore_errors=True)
        self._alive.release()

    def exclusively(self) -> contextlib.AbstractContextManager[bool]:
        """Held for each short change of state, and never while the store is in use."""
        return locked(self.path)

    def others(self) -> Iterator[tuple[Path, bool]]:
        """The directory of each other run, and whether it is alive. Call it `exclusively`."""
        for folder in self.scratch.parent.iterdir():
            if folder != self.scratch:
                with locked(folder, patience=0) as dead:
                    yield folder, not dead

    def empty(self) -> None:
        """As on a fresh host. Call it `exclusively`, and alone."""
        for name in ("version", "state.json"):
            (self.path / name).unlink(missing_ok=True)
        for folder in (self.cache, self.path / "local"):
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(folder)
        self.cache.mkdir()

    @property
    def is_plain(self) -> bool:
        """Whether a developer may have edited its files."""
        return (self.path / "plain").exists()

    def mark_plain(self) -> None:
        (self.path / "plain").touch()

    def is_alone(self) -> bool:
        """Call it `exclusively`."""
        return not any(alive for _, alive in self.others())

    def _adopt(self, trusted: frozenset[str]) -> bool:
        """All who use it at one time trust the same keys: each runs what the others restore."""
        record = self.path / "trusted"
        before = frozenset(record.read_text().split() if record.exists() else ())
        if before == trusted:
            return True
        if not self.is_alone():
            return False
        if trusted and not (before and before <= trusted):  # it was filled under weaker trust
            self.empty()
        (draft := record.with_suffix(".tmp")).write_text("\n".join(sorted(trusted)))
        draft.replace(record)
        return True

    def _enter(self, trusted: frozenset[str]) -> bool:
        while True:
            with contextlib.suppress(FileExistsError):
                self.path.mkdir(0o700)
            lock = Lock(self.path)
            try:
                status = self.path.lstat()
                if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
                    return False
                if status.st_mode & 0o022:  # anyone may have put code in it
                    return False
                if lock.acquire(patience=None) and lock.is_current():
                    self.scratch.parent.mkdir(exist_ok=True)
                    if not self._adopt(trusted):
                        return False
                    self.cache.mkdir(exist_ok=True)
                    self.scratch.mkdir()
                    return self._alive.acquire()
            except FileNotFoundError:
                pass  # its last user has just removed it
            finally:
                lock.release()
