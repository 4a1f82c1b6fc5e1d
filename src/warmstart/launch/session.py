"""The cache's side of one run. It owns no process: it answers the probe, and keeps watch."""

import contextlib
import threading
import time
from collections.abc import Iterator

from warmstart.console import say
from warmstart.engines import hub
from warmstart.engines.command import Model
from warmstart.errors import cause
from warmstart.identity.secrets import unless_secret
from warmstart.launch.activity import Compile
from warmstart.launch.bytecode import Bytecode
from warmstart.launch.channel import Channel, Event, Reply
from warmstart.launch.checkpoints import LONG_QUIET, Checkpoints
from warmstart.launch.context import Context, write_outputs
from warmstart.launch.deployment import Deployment
from warmstart.launch.errands import Errands
from warmstart.launch.gate import Gate
from warmstart.launch.guard import Guard
from warmstart.launch.models import missing_model
from warmstart.launch.places import Places
from warmstart.launch.restorer import Restorer
from warmstart.launch.tables import Tables
from warmstart.launch.watcher import Watcher
from warmstart.probe import variables
from warmstart.probe.hooks import Kind

TICK = 0.2
# Seconds between searches for a process without the probe, in a run that must see every compile
# and in any other. No framework is imported and used in less than the first.
SEARCH_EVERY, SEARCH_SELDOM = 0.2, 1.0
# On a host with many processes it is rarer, so as to take at most this share of a core.
SEARCH_SHARE = 0.05
# How long a run that is over waits for its turn to publish. Later runs on the host do the rest.
EXIT_PATIENCE = 5.0
# `compile` must publish, so it outwaits a dead publisher's lease, or a live one's upload.
PROVING_PATIENCE = 120.0


class Session:
    def __init__(self, context: Context) -> None:
        self._deployment = Deployment(context) if context.plan.member.has_peers else None
        self.context = context = self._deployment.join() if self._deployment else context
        self._report = context.report
        self._activity = context.activity
        self._errands = Errands(context)
        self._restorer = Restorer(context, self._errands)
        self._restorer.store_failed = bool(self._deployment and self._deployment.store_failed)
        self._places = Places(context)
        self._gate = Gate(context, self._restorer, self._errands, self._places)
        self._bytecode = Bytecode(context)
        self.guard = Guard(context)
        self.checkpoints = Checkpoints(
            context, self._restorer, self._gate, self._deployment, self.guard
        )
        self._watcher = Watcher(context, self.guard)
        self._tables = Tables(context)
        self._channel = Channel(context.workspace.scratch / "socket", self._handle)
        self._over = threading.Event()
        self._tender = threading.Thread(target=self._tend, daemon=True)

    def start(self) -> dict[str, str]:
        """Begin to restore, and return the environment that the command must be given."""
        plan = self.context.plan
        self._restorer.start()
        self._tender.start()
        self._errands.bound_workspaces()
        if plan.settings.plain:
            say(f"generated code is in {self.context.workspace.cache}; edits there take effect")
        if plan.overridden:
            self._redirected(", ".join(plan.overridden))
        if plan.settings.strict:
            self._restorer.done.wait()
        self.guard.check_start()
        environ = plan.environment(self.context.workspace.path, self._channel.path)
        return environ if self.guard.uses_digests else environ | {variables.NO_DIGESTS: "1"}

    def watch_processes(self, root: int, *, spare_present: bool = False) -> None:
        """Those that descend from `root` are the command's."""

        def search() -> None:
            from warmstart.launch.strays import Strays  # a brief command does not pay for psutil

            strays = Strays(root, spare_present=spare_present)
            while not (found := strays.find()):
                if self._over.wait(max(pause, strays.seconds / SEARCH_SHARE)):
                    return
            with self._surviving():
                self.guard.found_stray(found)

        pause = SEARCH_EVERY if self.context.plan.settings.must_see_all else SEARCH_SELDOM
        (timer := threading.Timer(0 if spare_present else TICK, search)).daemon = True
        timer.start()

    @property
    def unexpected_compiles(self) -> list[Compile]:
        return [each for each in self._activity.compiles if not self.guard.is_exempt(each)]

    @property
    def has_compiled(self) -> bool:
        """This run, or another member of its job."""
        job = self._deployment
        return bool(self.unexpected_compiles or (job and job.has_compiled))

    def became_ready(self) -> None:
        self.guard.check_probe()
        self._report.ready = True
        self._report.note("ready")
        self._activity.ready.set()
        self._places.leave()
        self._write_report()

    def finish(self, *, succeeded: bool) -> None:
        """The command has ended, or was never started."""
        proving = self.context.plan.settings.proving
        self._channel.close()
        publish = succeeded or (self._activity.ready.is_set() and not proving)
        self._over.set()
        self._tender.join()
        with self._surviving():
            self._watcher.look()
        if succeeded:
            self.guard.check_probe()
        self._activity.ready.set()  # whoever still waits at the gate is gone
        publish &= not self.guard.failure
        proven = proving and publish and not self.unexpected_compiles
        give_up = time.monotonic() + (PROVING_PATIENCE if proving and publish else EXIT_PATIENCE)
        while self._activity.is_compiling and time.monotonic() < give_up:
            time.sleep(0.005)  # for the last lines on the channel
        while not self.checkpoints.take(final=True, publish=publish, proven=proven):
            if not (self._activity.compiles or proving) or time.monotonic() >= give_up:
                self.checkpoints.error = "another run is publishing this key"
                break
            time.sleep(TICK)
        self._gate.release()
        self._places.leave()
        self._tables.flush()
        self._bytecode.finish()
        self._errands.finish()
        self._update_report()
        if self._deployment:
            self._deployment.leave()
        self.context.workspace.close()

    def _handle(self, event: Event, reply: Reply) -> None:
        with self._surviving():  # the connection closes, which the probe takes for no supervisor
            self._answer(event, reply)

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        """A workspace that is full, or was removed, is no reason to disturb the command."""
        try:
            yield
        except OSError as error:
            self._report.warn(f"cannot use {self.context.workspace.path} ({cause(error)})")

    def _answer(self, event: Event, reply: Reply) -> None:
        match event.event:
            case "gate":
                with self._activity.busy():
                    if self._deployment:
                        self._deployment.confirm()
                    reply(self._gate.enter())
            case "miss":
                reply(self._gate.missed(event.version or "", event.attempt))
            case "compile":
                self._compile(Compile(event.compiler, event.what, self._report.ready), reply)
            case "write":
                self._write(reply, compiling=False)
            case "read":
                self._restorer.done.wait()
            case "import":
                self._places.enter()
            case "bytecode":
                self._bytecode.offer(store_failed=self._restorer.store_failed)
            case "standby":
                self._restorer.done.wait()
                is_warm = bool(self.context.ledger.version)  # in a herd they would slow the builder
                reply(is_warm and not self.context.plan.settings.no_standby)
            case "took-over":
                self._report.note(f"a standby took over as {event.what}")
            case "get" | "set" | "delete" | "clear":
                reply(self._tables.answer(event))
            case "explained":
                self._report.warn(event.what)
            case "loaded":
                self.guard.probe_loaded = True
            case "unhooked":
                self.guard.unhooked(event.what, Kind(event.kind), event.reason)
            case "outside":
                self.guard.found_outside(event.compiler, unless_secret(event.what), event.reason)
            case "redirected":
                name, _, value = event.what.partition("=")
                self._redirected(f"{name}={unless_secret(value)}")
            case "model":
                self._uses(Model(event.what, event.revision, weights=False, folder=event.folder))

    def _compile(self, compile: Compile, reply: Reply) -> None:
        if not self.guard.admit(compile):
            reply(False)
            return
        if self._deployment and not self.guard.is_exempt(compile):
            self._deployment.compiling()
        if not self._activity.is_compiling:
            self._report.note(f"compiling {compile}")
        with self._activity.compiling(compile):
            self._write(reply, compiling=True)

    def _write(self, reply: Reply, *, compiling: bool) -> None:
        with self._activity.busy(), self.context.ledger.writing(compiling=compiling):
            if not reply(True):
                self.context.ledger.cut_short()

    def _redirected(self, settings: str) -> None:
        self._report.warn(f"using a private workspace in place of {settings}")

    def _uses(self, model: Model) -> None:
        plan = self.context.plan
        # The hub's client follows a request for a branch with requests for its commit.
        if all(model.name != name for name, _ in self._activity.models):
            self._activity.models.append((model.name, model.revision))
        if plan.settings.offline and not hub.is_here(model, plan.environ):
            self._report.warn(missing_model(plan, model))

    def _tend(self) -> None:
        while not self._over.wait(TICK):
            if self._activity.quiet_for >= LONG_QUIET and not self.context.plan.health:
                self._activity.ready.set()  # it may be serving, and must not wait for a lease
            is_due = self.checkpoints.is_due()
            if is_due or self._watcher.is_due:
                with self._surviving():
                    self._watcher.look()
            if is_due and not self.guard.failure:
                self.checkpoints.take(final=False)
                self._write_report()

    def _update_report(self) -> None:
        report = self._report
        report.compiles = self._activity.compiles[:]
        report.outcome = "compiled" if report.compiles else "warm" if self._gate.reached else "idle"

    def _write_report(self) -> None:
        self._update_report()
        write_outputs(self.context.plan, self.context.store, self._report)
