"""Notices new files in the caches whose compilers have no hook."""

from warmstart.console import plural
from warmstart.launch.activity import Compile
from warmstart.launch.context import Context
from warmstart.launch.guard import Guard
from warmstart.probe.caches import UNHOOKED
from warmstart.snapshot.contents import scan


class Watcher:
    def __init__(self, context: Context, guard: Guard) -> None:
        self._context = context
        self._guard = guard
        self._known: set[str] = set()

    def look(self) -> None:
        workspace = self._context.workspace
        for cache in UNHOOKED:
            found = {
                f"{folder.name}/{path}"
                for folder in workspace.cache.glob(f"{cache}*")
                if folder.is_dir()
                for path in scan(folder)
            }
            if not (new := found - self._known):
                continue
            self._known |= new
            with workspace.exclusively():  # a restore may be moving them in
                new -= self._context.ledger.read().files.keys()
                alone = workspace.is_alone()
            if new:
                self._report(cache, min(new), len(new), alone)

    def _report(self, cache: str, example: str, count: int, alone: bool) -> None:
        compile = Compile(cache, f"file {example.partition('/')[2]}", self._context.report.ready)
        self._context.activity.record(compile)
        # DeepGEMM writes only when it compiles. But beside other runs, the files may be theirs.
        if cache == "deep-gemm" and alone and self._guard.refuses:
            self._guard.admit(compile, preventable=False)
        elif not self._guard.is_exempt(compile):
            self._context.report.warn(f"the {cache} cache gained {plural(count, 'file')}")
