"""Accounts for the files that appear or change in the caches. A hook's silence proves nothing."""

import fnmatch
import re
from collections.abc import Callable, Iterator

from warmstart.identity.fit import split_folder
from warmstart.probe.catalogue import CACHES, of_all
from warmstart.report.report import Compile
from warmstart.supervisor.activity import Activity
from warmstart.supervisor.policy import Gained, Policy
from warmstart.workspace.damage import Explains
from warmstart.workspace.directory import ACTIVE
from warmstart.workspace.ledger import Ledger

# The kernel stamps files by a clock that lags by up to a tick.
_TICK = 0.02

_is_incidental = re.compile("|".join(map(fnmatch.translate, of_all("incidental")))).match
_UNHOOKED = {cache.folder.rpartition("/")[2]: cache for cache in CACHES if not cache.is_hooked}
_WITH_GAPS = {cache.folder.rpartition("/")[2]: cache for cache in CACHES if cache.has_gaps}


class Evidence:
    def __init__(self, ledger: Ledger, policy: Policy, clock: Callable[[], float]) -> None:
        self._ledger, self._workspace, self._policy = ledger, ledger.workspace, policy
        self._clock = clock
        self._began = ledger.workspace.disk.now() - _TICK
        self._known: set[str] = set()
        self.unexplained: set[str] = set()  # so they are not shared

    def explains(self, activity: Activity) -> Explains:
        """Whether a compiler was at work when a file changed. Of later ones it cannot know."""
        now = self._workspace.disk.now()
        offset = self._clock() - now

        def explains(path: str, when: float) -> bool:
            is_unseen = _is_incidental(path) or _folder(path) in _UNHOOKED
            is_at_work = when >= now or activity.was_busy(when + offset)
            return when >= self._began and bool(is_unseen or is_at_work)

        return explains

    def gains(self, activity: Activity) -> Iterator[Gained]:
        if not (new := self._workspace.files.paths() - self._known):
            return
        with self._workspace.exclusively():  # a restore may be moving them in
            contents, neighbours = self._ledger.read(), self._workspace.neighbours()
        self._known |= new
        may_be_theirs = any(ACTIVE in each.flags for each in neighbours)
        by_folder: dict[str, list[str]] = {}
        for path in sorted(new - contents.files.keys() - contents.unshared):
            is_explained = may_be_theirs or self._is_explained(path, activity, contents.proven)
            if not is_explained or _folder(path) in _UNHOOKED:
                by_folder.setdefault(_folder(path), []).append(path)
        for folder, paths in by_folder.items():
            cache = _UNHOOKED.get(folder) or _WITH_GAPS.get(folder)
            compile = Compile(folder, f"file {paths[0].partition('/')[2]}")
            if not (cache or self._policy.is_exempt(compile)):
                self.unexplained.update(p for p in paths if not self._is_a_compilers(p, activity))
            # A neighbour's process that has no probe may have written it.
            stops = not neighbours and (not cache or cache.stops_strict_run)
            yield Gained(compile, len(paths), not cache, stops)

    def _is_a_compilers(self, path: str, activity: Activity) -> bool:
        """A hit has unpacked it, or redone work was cached after all. So it can be shared."""
        file = self._workspace.files.look(path)
        return bool(file and self.explains(activity)(path, file.changed))

    def _is_explained(self, path: str, activity: Activity, is_proven: bool) -> bool:
        if activity.has_seen_unexempt or _is_incidental(path):
            return True
        if not (file := self._workspace.files.look(path)) or file.changed < self._began:
            return True
        # A hit may unpack files. But a proof has shown that these hits need none.
        needs_none = self._policy.settings.proving or (self._policy.settings.strict and is_proven)
        return (activity.has_seen or not needs_none) and self.explains(activity)(path, file.changed)


def _folder(path: str) -> str:
    return split_folder(path.partition("/")[0])[0]
