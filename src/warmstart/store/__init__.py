"""Shared storage: five operations on named, whole objects, and the leases built on them."""

from pathlib import Path

import platformdirs

from warmstart.errors import WarmstartError
from warmstart.store.bounded import Bounded
from warmstart.store.directory import Directory
from warmstart.store.interface import Store


def open_store(location: str | None) -> Store:
    """The store at a path, or the user's own. Nothing is read or written yet."""
    if not location:
        return Bounded(Directory(platformdirs.user_cache_path("warmstart"), private=True))
    if "://" in location:
        raise WarmstartError(f"--store takes a directory, not a {location.split(':')[0]}:// URL")
    return Bounded(Directory(Path(location).expanduser().absolute()))
