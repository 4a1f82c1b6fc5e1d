"""What is known of a compiler, besides its hooks. The supervisor reads these too."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple


class Cache(NamedTuple):
    variable: str
    # In the workspace. What is under `cache/` goes into snapshots, and `local/` stays on the host.
    folder: str
    # If not, no hook in Python sees what fills it: each new file counts as a compile.
    is_hooked: bool = True
    # If not, a strict run only reports such a file.
    stops_strict_run: bool = True


class Compiler(NamedTuple):
    """Patterns have shell wildcards."""

    caches: tuple[Cache, ...]
    # Regular expressions for the variables that steer it, and so are factors of the key.
    factors: tuple[str, ...] = ()
    # Without these variables it leaves some of its work out of its cache. The user's value wins.
    defaults: Mapping[str, str] = {}
    # Patterns for the names of files and folders that no snapshot takes.
    excluded: tuple[str, ...] = ()
    # And for names that rule out the whole folder in which they are.
    excludes_folder: tuple[str, ...] = ()
    # Patterns for the paths of files that it may write although it compiles nothing.
    incidental: tuple[str, ...] = ()
    # Parts of the paths of its native libraries, which show that a process has loaded it.
    libraries: tuple[str, ...] = ()
    # Its modules that read its cache variables anew, after its package has been imported.
    read_again_by: tuple[str, ...] = ()
    # Once it has been imported: what `activate()` comes too late for, if anything.
    too_late: Callable[[], str] = str
    # A small real compile, with which `doctor` tries the hooks.
    trial: Callable[[], object] = object
