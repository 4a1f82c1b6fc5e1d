"""`--on-compile`: what happens when a compile is about to start, or could start unseen."""

import fnmatch
import threading
from collections.abc import Callable

from warmstart.errors import Refused, WarmstartError
from warmstart.identity.programs import is_python, isolating_flag
from warmstart.launch.activity import Compile
from warmstart.launch.context import Context
from warmstart.launch.settings import OnCompile

# Far longer than any Python takes to reach `sitecustomize`.
_SILENT_PYTHON = 10.0


class Guard:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings = context.plan.settings
        self.stop_command: Callable[[], None] | None = None
        self.failure: WarmstartError | None = None
        self.probe_loaded = False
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

    def unhooked(self, function: str) -> None:
        if self.refuses or self._settings.proving:
            self.fail(WarmstartError(f"cannot hook {function} here, so compiles would go unseen"))
        else:
            self._context.report.warn(f"cannot hook {function} here; runs may each compile")

    def fail(self, failure: WarmstartError) -> None:
        """Returns once the command is gone. The first failure is the one that is told."""
        with self._lock:
            self.failure = self.failure or failure
        if self.stop_command:
            self.stop_command()
