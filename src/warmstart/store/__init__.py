"""Shared storage: five operations on named, whole objects, and the leases built on them."""

import os
from pathlib import Path

from warmstart.store.bounded import DEADLINE, Bounded
from warmstart.store.directory import Directory
from warmstart.store.mounts import is_on_fuse


def open_store(
    location: str | None,
    *,
    read_only: bool = False,
    shows_strangers: bool = False,
    deadline: float = DEADLINE,
) -> Bounded:
    """The store at a path or URL, or the user's own. Nothing is read or written yet.

    `shows_strangers` is for a caller that runs nothing of what it reads, or checks signatures.
    """
    scheme, is_url, rest = (location or "").partition("://")
    if is_url and scheme.lower() != "file":
        from warmstart.store.urls import open_url

        return Bounded(open_url(f"{scheme.lower()}://{rest}"), deadline)
    path = (rest.removeprefix("localhost") if is_url else location) or default_store()
    root = Path(absolute(path))
    directory = Directory(
        root, private=not location, read_only=read_only, shows_strangers=shows_strangers
    )
    if is_on_fuse(root):
        from warmstart.store.delegate import Delegate

        return Bounded(Delegate(directory), deadline)
    return Bounded(directory, deadline)


def absolute(location: str) -> str:
    """The same store from any directory."""
    try:
        return location if "://" in location else os.path.abspath(os.path.expanduser(location))
    except FileNotFoundError as error:
        raise OSError(f"the store {location} is in a directory that has been removed") from error


def default_store() -> str:
    """A pod's user may have no home. Then the store is a path that cannot be made."""
    import platformdirs

    try:
        path = platformdirs.user_cache_dir("warmstart")
    except RuntimeError:
        path = ""
    return path if os.path.isabs(path) else "/dev/null/no-home-directory"
