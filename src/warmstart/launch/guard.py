"""`--on-compile`: what happens when a compile is about to start, or could start unseen."""

import fnmatch
import threading
from collections.abc import Callable

from warmstart.console import say
from warmstart.errors import Refused, WarmstartError
from warmstart.identity.programs import is_python, isolating_flag
from warmstart.launch.activity import Compile
from warmstart.launch.context import Context
from warmstart.launch.settings import OnCompile
from warmstart.probe.hooks import Kind

# Far longer than any Python takes to reach `sitecustomize`.
_SILENT_PYTHON = 10.0
_LOST = {
    Kind.GATE: "runs may each compile",
    Kind.COMPILE: "compiles go unseen",
    Kind.KEY: "what this run compiles is not shared",
    Kind.REPAIR: "the framework's own behaviour stays",
}


class Guard:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings = context.plan.settings
        self.stop_command: Callable[[], None] | None = None
        self.failure: WarmstartError | None = None
        self.probe_loaded = False
        # False for a strict run of a snapshot of the first release, whose keys lack them.
        self.uses_digests = True
        self.has_stray = False  # a process that loaded a framework without the probe
        self.unexplained: set[str] = set()  # files that appeared with no compile seen
        self._lacks_key_hook = False
        self._lock = threading.Lock()
        self._pythons: dict[int, float] = {}

    @property
    def refuses(self) -> bool:
        """Whether a compile that began now would be refused."""
        until_ready = self._settings.on_compile is OnCompile.ERROR_UNTIL_READY
        return self._settings.strict and not (until_ready and self._context.report.ready)

    def is_exempt(self, compile: Compile) -> bool:
        names = [str(compile), *str(compile).split()]
        patterns = self._settings.allow_compile
        return any(fnmatch.fnmatchcase(name, pattern) for name in names for pattern in patterns)

    def admit(self, compile: Compile, *, preventable: bool = True) -> bool:
        if self.is_exempt(compile):
            return True
        if not self.refuses:
            if self._settings.on_compile is not OnCompile.ALLOW:
                self._context.report.warn(f"warning: compiling {compile}")
            return True
        how = "--requests that reach it" if compile.after_ready else "the same input"
        self.fail(
            Refused(
                f"{'refused to compile' if preventable else 'stopped for compiling'} {compile}; "
                f"add it, with {how}, by: {self._context.plan.command_line('compile')}"
            )
        )
        return False

    def check_start(self) -> None:
        """Before the command starts, and for a strict run after the restore."""
        plan, ledger = self._context.plan, self._context.ledger
        if self._settings.must_see_all and (flag := isolating_flag(plan.argv, plan.environ)):
            raise WarmstartError(f"the probe cannot load into `python {flag}`; leave that flag out")
        if not self._settings.strict:
            return
        state, store = ledger.read(), self._context.shelf.store.location
        if not (state.build and (state.pulled or state.store == store)):
            raise Refused(self._context.no_snapshot)
        if not state.source_digests:
            self.uses_digests = False
            say(
                "this snapshot is from the first release, and does not notice an edit to an "
                f"imported module; renew it with: {plan.command_line('compile')}"
            )

    def vouches_for(self, path: str) -> bool:
        """Whether a new file's key can be relied on, so that other hosts may have it."""
        return not (self.has_stray or self._lacks_key_hook or path in self.unexplained)

    def check_probe(self) -> None:
        """Call it once the command is ready, or has succeeded."""
        if self._settings.must_see_all and not self.probe_loaded:
            self.fail(
                WarmstartError(
                    "the probe never loaded, so compiles would go unseen; the command must run "
                    "Python 3.9 or later, and keep the PYTHONPATH that it is given"
                )
            )

    def watch_for_probe(self, pid: int, now: float) -> None:
        """A command may never be ready or end. A Python of its that stays silent is as telling."""
        if self.probe_loaded or not self._settings.must_see_all:
            return
        import psutil

        try:
            running = [p.pid for p in psutil.Process(pid).children(True) if is_python(p.name())]
        except psutil.Error:
            return
        if any(now - self._pythons.setdefault(each, now) > _SILENT_PYTHON for each in running):
            self.check_probe()

    def unhooked(self, function: str, kind: Kind, reason: str) -> None:
        trouble = f"cannot hook {function} here ({reason})"
        if kind is Kind.KEY:
            self._lacks_key_hook = True
            self._context.ledger.mark_unsealed()
        if kind.is_vital and self._has_promised:
            self.fail(WarmstartError(f"{trouble}, so compiles would go unseen"))
        elif kind in _LOST:
            self._context.report.warn(f"{trouble}; {_LOST[kind]}")

    def found_stray(self, process: str) -> None:
        self.has_stray = True
        self._context.ledger.mark_unsealed()
        self._cannot_vouch(
            f"{process} without the probe, so its compiles are neither seen nor shared; "
            "start it with the PYTHONPATH that it is given, and without -I, -E or -S"
        )

    def found_outside(self, compiler: str, place: str, variable: str) -> None:
        if not self.is_exempt(Compile(compiler, "", after_ready=False)):
            self._cannot_vouch(
                f"{compiler} uses a cache outside the workspace ({place}), which no snapshot "
                f"holds; do not change {variable} in the program"
            )

    @property
    def _has_promised(self) -> bool:
        return self.refuses or self._settings.proving

    def _cannot_vouch(self, message: str) -> None:
        if self._has_promised:
            self.fail(WarmstartError(message))
        else:
            self._context.report.warn(message)

    def fail(self, failure: WarmstartError) -> None:
        """Returns once the command is gone. The first failure is the one that is told."""
        with self._lock:
            self.failure = self.failure or failure
        if self.stop_command:
            self.stop_command()
