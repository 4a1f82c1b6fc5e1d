"""What a command uses of the model hub's cache, for the record in its snapshot."""

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from warmstart.engines import hub
from warmstart.engines.command import Model
from warmstart.engines.hub_download import EXPORTED, format_of
from warmstart.plan.plan import Plan
from warmstart.probe.messages import ModelUsed
from warmstart.snapshot.checkouts import Checkout, is_commit, is_model_name, merged, stays_inside

if TYPE_CHECKING:
    from warmstart.process.opens import Opens

# A library may act on the mere presence of a file in a folder that it is given, or read it only for
# a rare request. So up to this size, all but weights count as used.
_SMALL = 1 << 20


class _Copy(msgspec.Struct):
    """One commit of a model, in one cache."""

    name: str
    is_apart: bool
    asked: set[str] = set()
    watched: set[str] = set()
    is_handed_out: bool = False  # the command has been given its folder


class ModelUse:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._lock = plan, threading.Lock()
        self._copies: dict[Path, _Copy] = {}
        self._commits: dict[tuple[str, str], str] = {}  # by name and revision
        self._listed: set[str] = set()
        self._left: set[tuple[str, str]] = set()  # commits from which a branch has moved on
        self._opens: Opens | None = None
        self.lacks_hook = False  # a hook does not fit, and a record that lacks files would mislead

    @property
    def has_moved(self) -> bool:
        """Whether the command got two commits for one branch, and so proves neither."""
        return bool(self._left)

    def note(self, told: ModelUsed) -> None:
        """Before the command goes on, since it may then open any file in that folder."""
        name, commit = told.model, told.commit
        if not hub.is_endpoint(told.endpoint, self._plan.environ):
            return  # or `pull`, which goes by the run's variables, would ask the wrong hub for it
        with self._lock:
            self._listed |= {name} if told.how == "list" else set()
            if not (is_model_name(name) and stays_inside(told.revision) and is_commit(commit)):
                return
            if (before := self._commits.get((name, told.revision), commit)) != commit:
                self._left.add((name, before))
            self._commits[name, told.revision] = commit
            folder = hub.repository(Model(name, folder=told.folder), {}) / "snapshots" / commit
            is_apart = not hub.is_default(told.folder, self._plan.environ)
            is_new, copy = folder not in self._copies, _Copy(name, is_apart)
            copy = self._copies.setdefault(folder, copy)
            copy.asked.update(told.files)
            copy.is_handed_out |= told.how == "folder"
            if is_new or told.how == "folder":
                self._watch(folder, copy)

    def checkouts(self, *, proven: bool = False) -> list[Checkout]:
        """With those of `compile`'s earlier passes. Files are asked for by commit once a branch has
        been resolved, so a commit is listed by itself only if no branch led to it.
        """
        if self.lacks_hook:
            return []
        with self._lock:
            unopened = self._opens.unopened() if self._opens else set()
            of_branch = {(name, c) for (name, rev), c in self._commits.items() if rev != c}
            found = [
                self._checkout(revision, folder, copy, unopened)
                for (name, revision), commit in self._commits.items()
                if revision != commit or (name, commit) not in of_branch | self._left
                for folder, copy in self._copies.items()
                if (copy.name, folder.name) == (name, commit)
            ]
        used = (each for each in merged(self._plan.checkouts, found) if each.all_files)
        return [msgspec.structs.replace(each, proven=proven) for each in used]

    def close(self) -> None:
        with self._lock:
            if self._opens:
                self._opens.close()

    def _watch(self, folder: Path, copy: _Copy) -> None:
        from warmstart.process.opens import Opens  # most runs need no ctypes

        for file in hub.files_in(folder) - copy.watched - copy.asked:
            self._opens = self._opens or Opens()
            self._opens.watch(str(folder / file))
            copy.watched.add(file)

    def _checkout(self, revision: str, folder: Path, copy: _Copy, unopened: set[str]) -> Checkout:
        def is_used(file: str) -> bool:
            path = str(folder / file)
            if file in copy.asked or (file in copy.watched and path not in unopened):
                return True
            is_weights = format_of(file) or file.endswith(EXPORTED)
            is_minor = not is_weights and os.path.getsize(path) <= _SMALL
            return copy.is_handed_out and (is_minor or file not in copy.watched)

        files = (*filter(is_used, _names(folder)),)
        return Checkout(
            copy.name,
            revision,
            folder.name,
            files=() if copy.is_apart else files,
            files_apart=files if copy.is_apart else (),
            absent=(*_names(folder.parent.parent / ".no_exist" / folder.name),),
            listed=copy.name in self._listed,
        )


def _names(folder: Path) -> list[str]:
    return sorted(filter(stays_inside, hub.files_in(folder)))
