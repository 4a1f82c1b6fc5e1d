"""The cache's side of one run. It owns no process: it answers the probe, and publishes."""

import math
import threading
import time

from warmstart.console import say
from warmstart.errors import WarmstartError, cause
from warmstart.launch.activity import Activity, Compile, summarise
from warmstart.launch.channel import Channel, Event, Reply
from warmstart.launch.gate import Gate, this_run
from warmstart.launch.ledger import Ledger
from warmstart.launch.plan import Plan
from warmstart.launch.publisher import Publisher
from warmstart.launch.report import Report
from warmstart.launch.restorer import Restorer
from warmstart.launch.workspace import Workspace
from warmstart.snapshot.shelf import Shelf
from warmstart.store.interface import Store
from warmstart.store.lease import Lease

TICK = 0.2
# A pause in compiling that counts as its end, for a command with no readiness signal.
MOMENT = 2.0
# A pause that counts as readiness, if the command has no signal or has not given it.
LONG_QUIET = 60.0
# Generations after the first come no faster than this, since each one is a whole upload.
GENERATION_EVERY = 30.0
# With no compile to prompt it: how often to look for files from compilers that have no hook.
RESCAN_EVERY = 300.0
# How long a run that is over waits for its turn to publish. Later runs on the host do the rest.
EXIT_PATIENCE = 5.0


class Session:
    def __init__(self, plan: Plan, store: Store, workspace: Workspace, report: Report) -> None:
        key = workspace.key
        report.key, report.factors = key.digest, dict(key.factors)
        report.workspace = str(workspace.path)
        self._plan = plan
        self._workspace = workspace
        self._report = report
        self._activity = Activity()
        self._ledger = Ledger(workspace)
        self._ledger.roll_back()
        shelf, lease = Shelf(store, key.digest), Lease(store, key.digest, this_run())
        self._restorer = Restorer(shelf, workspace, self._ledger, report)
        parts = workspace, self._ledger, self._restorer, lease
        self._gate = Gate(*parts, self._activity, report, plan.settings.wait)
        self._publisher = Publisher(shelf, *parts, report, plan.secrets)
        self._channel = Channel(workspace.scratch / "socket", self._handle)
        self._sealed = 0  # how many of the compiles are in the ledger
        self._sealed_seconds = 0.0
        self._told = 0  # and how many have been put in a line
        self._scanned_at = self._published_at = -math.inf
        self._over = threading.Event()
        self._tender = threading.Thread(target=self._tend, daemon=True)
        self._restorer.start()
        self._tender.start()
        if plan.overridden:
            self._redirected(", ".join(plan.overridden))

    @property
    def environment(self) -> dict[str, str]:
        return self._plan.environment(self._workspace.path, self._channel.path)

    def became_ready(self) -> None:
        self._report.ready = True
        self._activity.ready.set()
        self._write_report()

    def finish(self, *, succeeded: bool) -> None:
        """The command has ended."""
        self._channel.close()
        was_ready = self._activity.ready.is_set()
        self._activity.ready.set()  # whoever still waits at the gate is gone
        self._over.set()
        self._tender.join()
        give_up = time.monotonic() + EXIT_PATIENCE
        while self._activity.is_compiling and time.monotonic() < give_up:
            time.sleep(0.005)  # for the last lines on the channel
        while not self._checkpoint(publish=succeeded or was_ready):
            if not self._activity.compiles or time.monotonic() >= give_up:
                break
            time.sleep(TICK)
        self._gate.release()
        self._update_report()
        self._workspace.close()

    def _handle(self, event: Event, reply: Reply) -> None:
        try:
            self._answer(event, reply)
        except OSError as error:  # the connection closes, and the command goes ahead
            self._report.warn(f"cannot use {self._workspace.path} ({cause(error)})")

    def _answer(self, event: Event, reply: Reply) -> None:
        match event.event:
            case "read":
                self._restorer.done.wait()
                reply(None)
            case "gate":
                with self._activity.busy():
                    reply(self._gate.enter())
            case "miss":
                reply(self._gate.missed(event.version or "", event.attempt))
            case "compile":
                compile = Compile(event.compiler, event.what, self._report.ready)
                with self._activity.compiling(compile):
                    self._write(reply, compiling=True)
            case "write":
                self._write(reply, compiling=False)
            case "redirected":
                self._redirected(event.what)
                reply(None)
            case "unhooked":
                self._report.warn(
                    f"cannot hook {event.what} in this version; runs may each compile"
                )
                reply(None)

    def _write(self, reply: Reply, *, compiling: bool) -> None:
        with self._activity.busy(), self._ledger.writing(compiling=compiling):
            if not reply(None):
                self._ledger.cut_short()

    def _redirected(self, settings: str) -> None:
        self._report.warn(f"using a private workspace in place of {settings}")

    def _tend(self) -> None:
        while not self._over.wait(TICK):
            if self._activity.quiet_for >= LONG_QUIET and not self._plan.health:
                self._activity.ready.set()  # it may be serving, and must not wait for a lease
            if self._is_due():
                while not self._checkpoint(publish=True) and not self._over.wait(MOMENT):
                    pass
                self._scanned_at = time.monotonic()
                self._write_report()

    def _is_due(self) -> bool:
        activity = self._activity
        if activity.is_busy:
            return False
        settled = activity.quiet_for >= (LONG_QUIET if self._plan.health else MOMENT)
        if self._gate.building:
            return settled or activity.ready.is_set()
        if not (settled or activity.ready.is_set()):
            return False
        if len(activity.compiles) == self._told:
            return time.monotonic() >= self._scanned_at + RESCAN_EVERY
        rested = time.monotonic() >= self._published_at + GENERATION_EVERY
        return rested and activity.quiet_for >= MOMENT

    def _checkpoint(self, *, publish: bool) -> bool:
        """Seal what is new and publish it. Returns False if that has to be tried again."""
        if not self._gate.deciding.acquire(timeout=TICK):
            return False
        try:
            self._tell_compiles()
            return self._seal_and_publish(publish)
        except (WarmstartError, OSError) as error:
            if not self._restorer.store_failed:
                self._report.warn(f"not published: {cause(error)}")
            self._gate.release(failed=True)
            return True
        finally:
            self._gate.deciding.release()

    def _seal_and_publish(self, publish: bool) -> bool:
        compiles, seconds = self._activity.compiles[:], self._activity.compile_seconds
        digests = [each.digest for each in compiles[self._sealed :]]
        if (state := self._ledger.seal(digests, seconds - self._sealed_seconds)) is None:
            if not self._ledger.is_tainted():
                return False
            if publish and digests:
                self._report.warn("not published: a compile on this host was killed")
            self._gate.release(failed=publish)
            return True
        self._sealed, self._sealed_seconds = len(compiles), seconds
        if not publish:
            return True
        if not self._publisher.owes(state):
            self._gate.release(failed=True)
            return True
        if not self._gate.turn.acquire():
            return False
        if not self._gate.building:
            self._published_at = time.monotonic()
        done = self._publisher.publish(state)
        self._gate.release()
        return done

    def _tell_compiles(self) -> None:
        compiles = self._activity.compiles[self._told :]
        self._told += len(compiles)
        if not compiles:
            return
        what = str(compiles[0]) if len(compiles) == 1 else summarise(compiles)
        if compiles[0].after_ready:
            say(f"compiled after it was ready: {what}")
        elif self._report.restored:
            say(f"compiled in spite of the snapshot: {what}")
        else:
            say(f"compiled {what}")

    def _update_report(self) -> None:
        report = self._report
        report.compiles = self._activity.compiles[:]
        report.outcome = "compiled" if report.compiles else "warm" if self._gate.reached else "idle"

    def _write_report(self) -> None:
        self._update_report()
        self._report.write(self._plan.settings.report)
