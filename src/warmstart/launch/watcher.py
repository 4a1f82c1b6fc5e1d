"""Notices files that appear in the caches with no compile seen. A hook's silence proves nothing."""

import contextlib
import fnmatch
import os
import re
import time

from warmstart.console import plural
from warmstart.launch.activity import Compile
from warmstart.launch.context import Context
from warmstart.launch.guard import Guard
from warmstart.probe.catalogue import CACHES, of_all
from warmstart.snapshot.contents import scan

# It looks every second, or in a large cache seldom enough to take 2% of a core.
_EVERY, _REST = 1.0, 50
# The kernel stamps files by a clock that lags by up to a tick.
_TICK = 0.02

_is_incidental = re.compile("|".join(map(fnmatch.translate, of_all("incidental")))).match
_BY_FOLDER = {cache.folder.rpartition("/")[2]: cache for cache in CACHES}


class Watcher:
    def __init__(self, context: Context, guard: Guard) -> None:
        self._context = context
        self._guard = guard
        self._known: set[str] = set()
        self._began = time.time() - _TICK
        self._look_at = 0.0

    @property
    def is_due(self) -> bool:
        """Any other run needs to know only before it seals."""
        return self._guard.refuses and time.monotonic() >= self._look_at

    def look(self) -> None:
        began, workspace = time.monotonic(), self._context.workspace
        new = scan(workspace.cache).keys() - self._known
        self._known |= new
        self._look_at = time.monotonic() + max(_EVERY, _REST * (time.monotonic() - began))
        if not new:
            return
        with workspace.exclusively():  # a restore may be moving them in
            state = self._context.ledger.read()
            is_alone = not any(workspace.others())
        by_cache: dict[str, list[str]] = {}
        for path in sorted(new - state.files.keys() - state.unshared):
            folder = re.sub("-[0-9a-f]{12}$", "", path.partition("/")[0])
            is_hooked = folder not in _BY_FOLDER or _BY_FOLDER[folder].is_hooked
            # Beside other runs, a file may be theirs.
            if not is_hooked or (is_alone and not self._is_explained(path, state.proven)):
                by_cache.setdefault(folder, []).append(path)
        for folder, paths in by_cache.items():
            self._report(folder, paths, is_alone)

    def _is_explained(self, path: str, is_proven: bool) -> bool:
        activity, settings = self._context.activity, self._context.plan.settings
        seen = [each for each in activity.compiles if not each.what.startswith("file ")]
        if _is_incidental(path) or not all(map(self._guard.is_exempt, seen)):
            return True
        with contextlib.suppress(FileNotFoundError):
            made = os.lstat(self._context.workspace.cache / path).st_ctime
            # A hit may unpack files. But a proof has shown that these hits need none.
            may_unpack = seen or not (settings.proving or (settings.strict and is_proven))
            return made < self._began or bool(may_unpack and activity.was_busy(made + _TICK))
        return True

    def _report(self, folder: str, paths: list[str], is_alone: bool) -> None:
        report, cache = self._context.report, _BY_FOLDER.get(folder)
        compile = Compile(folder, f"file {paths[0].partition('/')[2]}", report.ready)
        self._context.activity.record(compile)
        if self._guard.is_exempt(compile):
            return
        gained = f"the {folder} cache gained {plural(len(paths), 'file')}"
        is_hooked = not cache or cache.is_hooked
        if is_hooked:
            self._guard.unexplained.update(paths)
        # The first release proved its snapshots with no regard to such files.
        stops = self._guard.uses_digests if is_hooked else cache and cache.stops_strict_run
        if stops and is_alone and self._guard.refuses:
            self._guard.admit(compile, preventable=False)
        elif not is_hooked:
            report.warn(gained)
        elif not (self._guard.has_stray or self._context.plan.settings.proving):
            report.warn(
                f"{gained} with no compile seen, which will not be shared; "
                "if a Python wrote them, keep its PYTHONPATH and leave out -I, -E and -S"
            )
