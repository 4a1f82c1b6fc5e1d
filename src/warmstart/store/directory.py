"""A store in a directory: local, on NFS, or on a FUSE mount. It takes no lock."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from warmstart.errors import cause
from warmstart.store.interface import (
    DRAFT,
    Item,
    Missing,
    NotExclusive,
    Store,
    StoreError,
    Transient,
    read_range,
)

_TRANSIENT = {errno.ESTALE, errno.EBUSY, errno.EAGAIN, errno.EIO, errno.ETIMEDOUT}
# How file systems say that they lack an operation. Mountpoint for S3 uses EPERM.
_UNSUPPORTED = {errno.ENOSYS, errno.ENOTSUP, errno.EPERM, errno.EXDEV, errno.EINVAL}
# Another user's `mkdir` and `chmod` are two steps; this covers the time between them.
_SHARING_PAUSE = 0.25
# What is in these is run by its readers.
_EXECUTABLE = "v1/snapshots", "v1/entries"


class Directory(Store):
    """If anyone can write to it, it hides other users' code, unless it `shows_strangers`."""

    def __init__(
        self,
        root: Path,
        *,
        private: bool = False,
        read_only: bool = False,
        shows_strangers: bool = False,
    ) -> None:
        self._shows_strangers = shows_strangers
        self._root = root
        self._root_mode = 0o700 if private else 0o777
        self._read_only = read_only
        self._can_rename = self._can_link = True
        self.location = os.fsencode(root).decode(errors="backslashreplace")

    def get(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        with self._errors("read"):
            try:
                self._revalidate(name.rpartition("/")[0])
                file = (self._root / name).open("rb", buffering=0)
            except FileNotFoundError:
                raise Missing(f"{name} is not in {self.location}") from None
            if self._hides_strangers(name) and not _is_own(os.fstat(file.fileno())):
                file.close()
                raise Missing(f"{name} in {self.location} is another user's")
            yield from read_range(file, start, stop)

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        with self._errors("write to"):
            if not self._can_rename:
                # Such mounts show a file only once it is closed; elsewhere its hash tells.
                (self._root / name).unlink(missing_ok=True)
                self._write(self._root / name, chunks)
                return
            with self._draft(name, chunks) as draft:
                try:
                    draft.replace(self._root / name)
                except OSError as error:
                    if error.errno not in _UNSUPPORTED or _can_be_renamed(draft):
                        raise
                    self._can_rename = False
                    raise Transient(f"cannot rename in {self.location}") from error

    def create(self, name: str, content: bytes) -> bool:
        with self._errors("write to"):
            try:
                if not (self._can_link and self._link(name, content)):
                    self._create_in_place(name, content)
            except FileExistsError:
                return False
            return True

    def list(self, folder: str) -> list[Item]:
        with self._errors("read"):
            with contextlib.suppress(FileNotFoundError):
                self._revalidate(folder)
                only_own = self._hides_strangers(folder)
                return list(self._walk(str(self._root / folder), "", only_own))
            return []

    def delete(self, name: str) -> None:
        with self._errors("write to"):
            (self._root / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # a key's own folders would slow every listing for ever
            for folder in Path(name).parents[:-3]:
                (self._root / folder).rmdir()

    def is_world_writable(self) -> bool:
        with self._errors("read"), contextlib.suppress(FileNotFoundError):
            return bool(self._root.stat().st_mode & stat.S_IWOTH)
        return False

    def identity(self) -> str:
        with self._errors("read"), contextlib.suppress(FileNotFoundError):
            return str(self._root.stat().st_ino)
        return ""

    def may_lag(self) -> bool:
        """A mounted bucket has no links: s3fs, gcsfuse, rclone and Mountpoint all lack them."""
        return not self._can_link

    def _hides_strangers(self, name: str) -> bool:
        is_code = name.startswith(_EXECUTABLE)
        return is_code and not self._shows_strangers and self.is_world_writable()

    def _revalidate(self, folder: str) -> None:
        """NFS remembers for 30 s that a name was missing. Opening its parent makes it ask again."""
        path = self._root.parent
        for part in (self._root.name, *filter(None, folder.split("/"))):
            if not (path / part).exists():
                if path != self._root.parent:
                    self._touch(path)
                with contextlib.suppress(PermissionError):
                    os.close(os.open(path, os.O_DIRECTORY))
            path /= part
        os.close(os.open(path, os.O_DIRECTORY))

    def _touch(self, folder: Path | str) -> None:
        """NFS 3 hides an entry added within a clock tick of the last change, until the next."""
        if not self._read_only:
            with contextlib.suppress(OSError):  # a reader that may not write sees it late: a miss
                os.utime(folder)

    def _walk(self, folder: str, prefix: str, only_own: bool) -> Iterator[Item]:
        self._touch(folder)
        with os.scandir(folder) as listing:
            entries = [e for e in listing if e.name[0] != "." or e.name.startswith(DRAFT)]
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):  # removed since the listing
                if entry.is_dir(follow_symlinks=False):
                    yield from self._walk(entry.path, f"{prefix}{entry.name}/", only_own)
                elif entry.is_file():
                    status = entry.stat()
                    if not only_own or _is_own(status):
                        yield Item(prefix + entry.name, status.st_size, status.st_mtime)

    def _link(self, name: str, content: bytes) -> bool:
        """False if this file system cannot."""
        with self._draft(name, [content]) as draft:
            try:
                os.link(draft, self._root / name)
            except OSError as error:
                if error.errno not in (*_UNSUPPORTED, errno.EIO):  # the last is rclone's word
                    raise
                self._can_link = False
        return self._can_link

    def _create_in_place(self, name: str, content: bytes) -> None:
        """Exclusive too, at least on this host; but it is briefly empty."""
        try:
            self._write(self._root / name, [content])
        except OSError as error:
            if error.errno in _UNSUPPORTED:
                raise NotExclusive(self.location) from error
            raise

    @contextlib.contextmanager
    def _draft(self, name: str, chunks: Iterable[bytes]) -> Iterator[Path]:
        """A complete file on disk beside `name`, under a name that no one else uses."""
        draft = (self._root / name).with_name(f"{DRAFT}{os.urandom(8).hex()}")
        self._write(draft, chunks)
        try:
            yield draft
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()

    def _write(self, path: Path, chunks: Iterable[bytes]) -> None:
        """Make a new file, and leave none if that fails."""
        try:
            descriptor = self._create_file(path)
        except (PermissionError, FileNotFoundError):  # its folder was being made, or removed
            time.sleep(_SHARING_PAUSE)
            descriptor = self._create_file(path)
        try:
            with open(descriptor, "wb") as file:  # on NFS a full disk may show only in `close`
                for chunk in chunks:
                    file.write(chunk)
                file.flush()
                _sync(descriptor)
        except BaseException:
            with contextlib.suppress(OSError):
                path.unlink()
            raise

    def _create_file(self, path: Path) -> int:
        with contextlib.suppress(FileExistsError):
            self._root.mkdir(self._root_mode, parents=True)
        root = self._root.stat()
        folder = self._root
        for part in path.parent.relative_to(self._root).parts:
            folder /= part
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                _share(folder, stat.S_IMODE(root.st_mode), root.st_gid)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        # Under a sticky or an open root, users may add files but not change each other's.
        mask = 0o644 if root.st_mode & (stat.S_ISVTX | stat.S_IWOTH) else 0o666
        _share(descriptor, root.st_mode & mask | 0o600, root.st_gid)
        return descriptor

    @contextlib.contextmanager
    def _errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kind = Transient if error.errno in _TRANSIENT else StoreError
            raise kind(f"cannot {action} {self.location} ({cause(error)})") from error


def _is_own(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & stat.S_IWOTH


def _can_be_renamed(draft: Path) -> bool:
    """EPERM is also how a sticky folder refuses to replace another user's file."""
    with contextlib.suppress(OSError):
        draft.replace(draft.with_name(f"{DRAFT}{os.urandom(8).hex()}")).unlink()
        return True
    return False


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def _share(path: Path | int, mode: int, group: int) -> None:
    """Follow the store's root, not this user's umask. Some file systems have no modes."""
    with contextlib.suppress(OSError):
        os.chown(path, -1, group)
    with contextlib.suppress(OSError):
        os.chmod(path, mode)
