"""A store in a directory, local or on NFS. It takes no lock and never writes in place."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from warmstart.errors import cause
from warmstart.store.interface import CHUNK, Item, Missing, StoreError, Transient

_TRANSIENT = {errno.ESTALE, errno.EBUSY, errno.EAGAIN, errno.EIO, errno.ETIMEDOUT}


class Directory:
    def __init__(self, root: Path, *, private: bool = False) -> None:
        self._root = root
        self._root_mode = 0o700 if private else 0o777
        self.location = str(root)

    def get(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        with self._errors("read"):
            try:
                file = (self._root / name).open("rb", buffering=0)
            except FileNotFoundError:
                raise Missing(f"{name} is not in {self.location}") from None
            with file:
                file.seek(start)
                while chunk := file.read(CHUNK if stop is None else min(CHUNK, stop - start)):
                    start += len(chunk)
                    yield chunk

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        with self._errors("write to"), self._draft(name, chunks) as draft:
            draft.replace(self._root / name)

    def create(self, name: str, content: bytes) -> bool:
        with self._errors("write to"), self._draft(name, [content]) as draft:
            try:
                os.link(draft, self._root / name)
            except FileExistsError:
                return False
            return True

    def list(self, folder: str) -> list[Item]:
        items = []
        with self._errors("read"), contextlib.suppress(FileNotFoundError):
            for entry in list(os.scandir(self._root / folder)):
                with contextlib.suppress(FileNotFoundError):  # removed since the listing
                    if not entry.name.startswith(".") and entry.is_file():
                        items.append(Item(entry.name, entry.stat().st_size))
        return items

    def delete(self, name: str) -> None:
        with self._errors("write to"):
            (self._root / name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _draft(self, name: str, chunks: Iterable[bytes]) -> Iterator[Path]:
        """A complete file on disk beside `name`, under a name that no one else uses or lists."""
        self._root.mkdir(self._root_mode, parents=True, exist_ok=True)
        root = self._root.stat()
        folder = self._root
        for part in name.split("/")[:-1]:
            folder /= part
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                _share(folder, stat.S_IMODE(root.st_mode), root.st_gid)
        draft = folder / f".draft-{os.urandom(8).hex()}"
        try:
            with draft.open("xb") as file:
                _share(draft, root.st_mode & 0o666, root.st_gid)
                for chunk in chunks:
                    file.write(chunk)
                file.flush()
                os.fsync(file.fileno())
            yield draft
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()

    @contextlib.contextmanager
    def _errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kind = Transient if error.errno in _TRANSIENT else StoreError
            raise kind(f"cannot {action} {self.location} ({cause(error)})") from error


def _share(path: Path, mode: int, group: int) -> None:
    """Follow the store's root, not this user's umask. Some file systems have no modes."""
    with contextlib.suppress(OSError):
        os.chown(path, -1, group)
    with contextlib.suppress(OSError):
        path.chmod(mode)
