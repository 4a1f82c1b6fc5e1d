"""Searches the files of a cache for the values of secrets."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from warmstart.errors import WarmstartError
from warmstart.store.interface import CHUNK


class HoldsSecret(WarmstartError):
    def __init__(self, path: str, name: str) -> None:
        super().__init__(
            f"{path} holds the value of {name}; if that is no secret, give --not-secret={name}"
        )


class Search:
    """Through one file, a chunk at a time. `secrets` maps values to their names."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._needles = {os.fsencode(value): name for value, name in secrets.items()}
        self._overlap = max(map(len, self._needles), default=1)
        self._window = b""

    def feed(self, chunk: bytes) -> list[str]:
        """The names of those that it finds."""
        self._window = self._window[-self._overlap :] + chunk
        return [name for value, name in self._needles.items() if value in self._window]


def search(root: Path, paths: Iterable[str], secrets: Mapping[str, str]) -> dict[str, set[str]]:
    """The files that hold any, each with the names of those that it holds."""
    found: dict[str, set[str]] = {}
    for path in paths if secrets else ():
        one = Search(secrets)
        with (
            contextlib.suppress(FileNotFoundError, IsADirectoryError),
            open(root / path, "rb") as f,
        ):
            while chunk := f.read(CHUNK):
                for name in one.feed(chunk):
                    found.setdefault(path, set()).add(name)
    return found
