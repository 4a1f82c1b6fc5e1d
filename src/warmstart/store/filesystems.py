"""A store at any other URL, through fsspec."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

import fsspec

from warmstart.errors import WarmstartError, cause
from warmstart.store.interface import (
    DRAFT,
    Abilities,
    Item,
    Missing,
    NotExclusive,
    Store,
    StoreError,
    Transient,
    read_range,
)

# Folders that one write may have to make: the root, and four below it for a job's start.
_DEEPEST = 5


class Filesystem(Store):
    def __init__(self, url: str, location: str, credentials: Sequence[str]) -> None:
        self._url = url
        self._credentials = credentials
        self._idle: list[tuple[Any, str]] = []
        self._lock = threading.Lock()
        self.location = location
        # Also behind one of fsspec's caches.
        self.abilities = Abilities(lasts="memory" not in location.partition("/")[0].split(":"))

    def get(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        with self._connection("read") as (fs, root):
            try:
                file = fs.open(f"{root}/{name}", "rb")
            except FileNotFoundError:
                raise Missing(f"{name} is not in {self.location}") from None
            yield from read_range(file, start, stop)

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        with self._connection("write to") as (fs, root):
            folder = f"{root}/{name}".rpartition("/")[0]
            draft = f"{folder}/{DRAFT}{os.urandom(8).hex()}"
            _make_folder(fs, folder)
            try:
                with fs.open(draft, "wb") as file:
                    for chunk in chunks:
                        file.write(chunk)
                fs.mv(draft, f"{root}/{name}")
            except BaseException:
                with contextlib.suppress(Exception):
                    fs.rm_file(draft)
                raise

    def create(self, name: str, content: bytes) -> bool:
        with self._connection("write to") as (fs, root):
            _make_folder(fs, f"{root}/{name}".rpartition("/")[0])
            # paramiko's "x" does not imply "w".
            mode = "wxb" if "sftp" in fs.protocol else "xb"
            try:
                with fs.open(f"{root}/{name}", mode) as file:
                    file.write(content)
            except FileExistsError:
                return False
            except (NotImplementedError, ValueError):
                raise NotExclusive(self.location) from None
            except OSError as error:  # SFTP has no code for it, only one for any failure
                if error.errno is None and fs.exists(f"{root}/{name}"):
                    return False
                raise
            return True

    def list(self, folder: str) -> list[Item]:
        with self._connection("read") as (fs, root), contextlib.suppress(FileNotFoundError):
            found = fs.find(f"{root}/{folder}", detail=True)
            names = {path.rpartition(f"{folder}/")[2]: info for path, info in found.items()}
            return [
                Item(name, int(info["size"]), _modified(info))
                for name, info in names.items()
                if "/." not in f"/{name}".replace(f"/{DRAFT}", "")
            ]
        return []

    def delete(self, name: str) -> None:
        with self._connection("write to") as (fs, root):
            if fs.exists(f"{root}/{name}"):
                with contextlib.suppress(FileNotFoundError):
                    fs.rm_file(f"{root}/{name}")

    @contextlib.contextmanager
    def _connection(self, action: str) -> Iterator[tuple[Any, str]]:
        """One for each operation in progress: FTP's, for one, cannot be shared between threads."""
        try:
            with self._lock:
                connection = self._idle.pop() if self._idle else None
            fs, root = connection or fsspec.url_to_fs(self._url, skip_instance_cache=True)
            fs.invalidate_cache()
            yield fs, root.rstrip("/")
            with self._lock:
                self._idle.append((fs, root))
        except WarmstartError:
            raise
        except Exception as error:  # each implementation has its own kinds
            reason = cause(error)
            for credential in self._credentials:
                reason = reason.replace(credential, "REDACTED")
            passing = isinstance(error, ConnectionError | TimeoutError | EOFError)
            kind = Transient if passing else StoreError
            raise kind(f"cannot {action} {self.location} ({reason})") from None


def _make_folder(fs: Any, folder: str) -> None:
    """Some servers fail if another run makes one of its parts at the same moment."""
    for tries_left in reversed(range(_DEEPEST)):
        try:
            fs.makedirs(folder, exist_ok=True)
            return
        except Exception:
            fs.invalidate_cache()
            if fs.isdir(folder):
                return
            if not tries_left:
                raise


def _modified(info: dict[str, Any]) -> float:
    """Each implementation has its own name and type for it."""
    for name in ("mtime", "LastModified", "last_modified", "modification_time", "modify"):
        if isinstance(value := info.get(name), datetime):
            return value.timestamp()
        if isinstance(value, int | float):
            return float(value)
        if isinstance(value, str) and name == "modify":  # FTP's
            with contextlib.suppress(ValueError):
                return datetime.strptime(f"{value[:14]}Z", "%Y%m%d%H%M%S%z").timestamp()
    return 0.0
