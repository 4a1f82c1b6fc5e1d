"""The compilers' files in a workspace."""

import contextlib
import errno
import fcntl
import os
import shutil
import signal
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from warmstart.console import size
from warmstart.snapshot import contents, secrets
from warmstart.snapshot.contents import Stamp
from warmstart.snapshot.stored import Download
from warmstart.workspace.usage import Usage

if TYPE_CHECKING:
    from warmstart.snapshot.moving import Move
    from warmstart.snapshot.pack import Body

# Less than this, or than a tenth of a small disk, is no room to compile in.
_RESERVE = 64_000_000
_RESERVED_INODES = 1000


class File(NamedTuple):
    stamp: Stamp
    changed: float  # by the kernel, so that no program can set it back
    digest: str


class Files:
    def __init__(self, root: Path, scratch: Path) -> None:
        self._root = root
        self._scratch = scratch
        self._known: dict[str, File] = {}
        self.usage = Usage(root, scratch)

    def paths(self) -> set[str]:
        """Of those that a snapshot would take."""
        return contents.scan(self._root)

    def look(self, path: str, root: Path | None = None) -> File | None:
        """A run reads a file once, and again only when it has changed."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            status = os.lstat(full := f"{root or self._root}/{path}")
            stamp, known = contents.stamp(status), self._known.get(path)
            if root or not known or known[:2] != (stamp, status.st_ctime):
                digest = contents.digest(full, is_link=stat.S_ISLNK(status.st_mode))
                known = self._known[path] = File(stamp, status.st_ctime, digest)
            return known
        return None

    def forget(self) -> None:
        self._known = {}

    def being_written(self, paths: Iterable[str]) -> set[str]:
        """Those that any process has open for writing. None, if the disk cannot tell."""
        found = {path for path in paths if _is_open_for_writing(self._root / path)}
        if found:
            (closed := self._scratch / "closed").touch()
            if _is_open_for_writing(closed):  # as NFS 4 says of every file
                return set()
        return found

    def search(self, paths: Iterable[str], values: Mapping[str, str]) -> dict[str, set[str]]:
        return secrets.search(self._root, paths, values)

    def remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            (self._root / path).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # to some compilers a directory is an artifact
                for folder in Path(path).parents[:-2]:
                    (self._root / folder).rmdir()

    @contextlib.contextmanager
    def packed(
        self, paths: Iterable[str], values: Mapping[str, str]
    ) -> Iterator[tuple["Body", IO[bytes]]]:
        from warmstart.snapshot.pack import pack  # a hit does not pay for its imports

        with tempfile.TemporaryFile(dir=self._scratch) as file:
            yield pack(self._root, paths, values, file), file

    @contextlib.contextmanager
    def unpacked(
        self, download: Download, slowest: float, patience: float, move: "Move | None"
    ) -> Iterator[tuple[Path, dict[str, File]]]:
        if download.manifest.size > room(self._root):
            raise OSError(errno.ENOSPC, f"No room for {size(download.manifest.size)}")
        with tempfile.TemporaryDirectory(dir=self._scratch) as name:
            stamps = download.unpack(staging := Path(name), slowest, patience)
            stamps = move.apply(staging, stamps) if move else stamps
            files = {path: file for path in stamps if (file := self.look(path, staging))}
            if {path: file.stamp for path, file in files.items()} != stamps:
                raise OSError(errno.EIO, "Files changed as they were unpacked")
            del stamps  # or it would last through the install, which is a restore's peak
            yield staging, files

    def present(self, paths: Iterable[str]) -> set[str]:
        return {path for path in paths if os.path.lexists(f"{self._root}/{path}")}

    def move_in(self, staging: Path, leaving: Iterable[str]) -> None:
        for path in leaving:
            (staging / path).unlink()
        _move(staging, self._root)


def room(folder: Path) -> int:
    """The bytes that warmstart may use, and still leave the command some."""
    usage, status = shutil.disk_usage(folder), os.statvfs(folder)
    has_inodes = not status.f_files or status.f_favail > _RESERVED_INODES
    return usage.free - min(_RESERVE, usage.total // 10) if has_inodes else -1


def _is_open_for_writing(path: Path) -> bool:
    """Linux then refuses a lease to read it. One that is granted ends as the file is closed."""
    try:
        with contents.open_unseen(path) as file:
            # A writer that comes meanwhile has us sent a signal, by default a fatal one.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    return False


def _move(source: Path, target: Path) -> None:
    """Each file arrives whole, and so does a directory that is new."""
    for entry in sorted(source.iterdir(), key=Path.is_symlink):  # a link after what it names
        try:
            entry.replace(target / entry.name)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            _move(entry, target / entry.name)
