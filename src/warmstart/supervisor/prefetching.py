"""When a run fetches ahead of its command, and when it stops. It is all background work."""

import contextlib
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

from warmstart.console import say
from warmstart.engines.command import Model
from warmstart.plan.plan import Plan
from warmstart.plan.settings import Settings
from warmstart.prefetch import weights
from warmstart.prefetch.workers import Workers
from warmstart.probe.speedups.footprint import FILE
from warmstart.report.report import Report
from warmstart.supervisor.background import Background
from warmstart.supervisor.programs import Programs
from warmstart.supervisor.state import Phase, State
from warmstart.workspace.ledger import Ledger

if TYPE_CHECKING:
    from warmstart.prefetch.footprint import Footprint

# A program that has introduced itself begins to import its framework well within this.
_MOMENT = 1.0


class Prefetching:
    def __init__(self, settings: Settings, report: Report, background: Background) -> None:
        self._settings, self._report, self._background = settings, report, background
        self._workers = Workers()
        self._modules: Path | None = None  # where the probe notes them
        self._footprint: Footprint | None = None
        self._is_importing, self._has_read = threading.Event(), threading.Event()
        self._noting = threading.Lock()
        self._expected: dict[tuple[str, str], Model] = {}
        self._client: Future[Mapping[str, str]] = Future()  # its variables, once it has read them
        self._is_over = False

    def begin(self, scratch: Path) -> None:
        """Before the command starts."""
        if not (self._settings.no_readahead or self._settings.plain):
            with contextlib.suppress(OSError):
                (scratch / FILE).touch()
                self._modules = scratch / FILE

    def importing(self, program: Plan) -> None:
        """The first program to import a large framework stands for the command."""
        if self._modules and not (self._is_importing.is_set() or self._is_over):
            self._is_importing.set()
            if not self._background.start(self._read_environment, program, is_awaited=False):
                self._has_read.set()

    def note_client(self, environ: Mapping[str, str]) -> None:
        """The command has imported the hub's client."""
        if not self._client.done():
            self._client.set_result(environ)

    def expect(self, programs: Programs, ledger: Ledger) -> None:
        """After a restore, which may bring the record of a program's models."""
        if not (self._settings.no_prefetch or self._is_over) and programs.environs:
            self._background.start(self._expect, programs, ledger, is_awaited=False)

    def follow(self, before: State, state: State, root: int) -> None:
        """A script may be gone before its start is over, so its libraries are noted at the gate."""
        is_at_gate = state.has_passed_gate and not before.has_passed_gate
        is_end = state.phase >= Phase.SERVING and not self._is_over
        if self._footprint and state.has_passed_gate and (is_at_gate or is_end):
            self._background.start(self._note, self._footprint, root, state, is_end)
        elif is_end and self._modules:
            self._background.start(self._modules.unlink)
        self._is_over |= is_end
        # A script that has been quiet for a while may be waiting for our download.
        if state.verdict.is_ready or state.phase >= Phase.ENDING:
            self.dismiss()

    def dismiss(self) -> None:
        self._workers.dismiss()

    def _read_environment(self, program: Plan) -> None:
        try:
            from warmstart.prefetch.footprint import Footprint  # few commands pay for its imports

            self._footprint = Footprint(program)
            if self._footprint.known:
                with self._report.span("reading the environment"):
                    self._footprint.read(self._workers)
        finally:
            self._has_read.set()

    def _expect(self, programs: Programs, ledger: Ledger) -> None:
        """A lender's models may be others, unless the run is kept to them."""
        contents = ledger.read()
        for program, environ in programs.with_environs:
            used = contents.all_checkouts if program.keeps_commits else contents.checkouts
            for model in weights.expected(program, used):
                if self._expected.setdefault((model.name, model.revision), model) is model:
                    self._background.start(self._fetch, model, program, environ, is_awaited=False)

    def _fetch(self, model: Model, program: Plan, environ: Mapping[str, str]) -> None:
        if weights.is_missing(model, environ) and not program.command.model_cache:
            environ = self._client.result()  # a script may set its own hub, or go offline
        if program.interpreter and weights.is_missing(model, environ):
            say(f"downloading the weights of {model.name} while the command starts")
            with self._report.span("downloading weights"):
                weights.download(model, program.interpreter.executable, environ, self._workers)
        # A node of a job may load only its own layers.
        elif not program.member.has_peers and (pieces := [*weights.pieces(model, environ)]):
            if self._modules and self._is_importing.wait(_MOMENT):
                self._has_read.wait()  # modules are needed first, and may come over the same link
            with self._report.span("reading weights"):
                weights.read(pieces, self._workers)

    def _note(self, footprint: "Footprint", root: int, state: State, is_end: bool) -> None:
        with self._noting:
            footprint.note_libraries(root)
            if is_end and self._modules:
                noted = self._modules.rename(self._modules.with_suffix(".whole"))  # the probe stops
                footprint.save(noted, has_compiled=state.verdict.has_compiled)
