"""The snapshot of an environment's bytecode. Nothing here runs until the probe finds some missing.

It has a key and a workspace of its own. Its files are named by their sources, so all hosts add to
one build.
"""

import contextlib
import os
import threading
import time

from msgspec.structs import replace

from warmstart.engines.command import ALONE
from warmstart.errors import WarmstartError, cause
from warmstart.identity.interpreter import bytecode_factors
from warmstart.identity.key import Key
from warmstart.launch.context import Context
from warmstart.launch.errands import Errands
from warmstart.launch.ledger import Work
from warmstart.launch.publisher import Publisher
from warmstart.launch.report import Report
from warmstart.launch.restorer import Restorer
from warmstart.launch.settings import OnCompile
from warmstart.store.interface import NotExclusive
from warmstart.store.lease import Claim

_FOLDER = "bytecode"
# Past this the command compiles for itself, and takes what has arrived as it goes.
_PATIENCE = 5.0
# Bytecode that takes Python a third of a second to make. Less is not worth a whole upload.
_WORTH_PUBLISHING = 1_000_000
# How often it looks. It publishes once the imports have rested from one look to the next.
_LOOK_EVERY = 10.0


class Bytecode:
    def __init__(self, run: Context) -> None:
        self._run = run
        self._lock = threading.Lock()
        self._own: tuple[Context, Restorer, Errands] | None = None
        self._over = threading.Event()
        self._tender = threading.Thread(target=self._tend, daemon=True)

    def offer(self, *, store_failed: bool) -> None:
        """Restore it, and show the probe where it is."""
        with self._lock, contextlib.suppress(WarmstartError):
            if self._own or self._over.is_set():
                return
            context, restorer, _ = self._own = self._open()
            restorer.store_failed = store_failed
            restorer.start()
            self._tender.start()
            restorer.done.wait(_PATIENCE)
            (folder := context.workspace.cache / _FOLDER).mkdir(exist_ok=True)
            (self._run.workspace.scratch / _FOLDER).symlink_to(folder)

    def pull(self) -> None:
        if self._run.plan.interpreter and not self._run.plan.settings.no_bytecode:
            context, restorer, _ = self._open()
            with contextlib.closing(context.workspace):
                restorer.refresh()
                if restorer.found:
                    context.ledger.mark_pulled()

    def finish(self) -> None:
        with self._lock:
            self._over.set()
        if self._own:
            context, _, errands = self._own
            self._tender.join()
            errands.finish()
            context.workspace.close()

    def _open(self) -> tuple[Context, Restorer, Errands]:
        plan, shown = self._run.plan, self._run.report
        # No guarantee and no collective rests on it, and `--force` is about the compilers.
        settings = replace(plan.settings, on_compile=OnCompile.ALLOW, force=False, member=ALONE)
        key = Key.of(bytecode_factors(plan.key.factors))
        report = Report(store=shown.store, warnings=shown.warnings, timeline=shown.timeline)
        own = replace(plan, key=key, settings=settings)
        context = Context.open(own, self._run.store, report)
        errands = Errands(context)
        return context, Restorer(context, errands), errands

    def _tend(self) -> None:
        assert self._own
        context, restorer, _ = self._own
        examined, is_last = 0.0, False
        while context.plan.settings.publishes and not is_last:
            is_last = self._over.wait(_LOOK_EVERY)
            if restorer.store_failed or not restorer.done.is_set():
                continue
            try:
                changed = (context.workspace.cache / _FOLDER).stat().st_mtime
                is_due = changed != examined and time.time() - changed >= _LOOK_EVERY
                if (is_due or is_last) and _publish(context, restorer, may_retry=not is_last):
                    examined = changed
            except (WarmstartError, OSError) as error:
                context.report.warn(f"bytecode not published: {cause(error)}")
                return
            finally:
                context.lease.release()


def _publish(context: Context, restorer: Restorer, *, may_retry: bool) -> bool:
    """False if another run is publishing. At exit it cannot wait to see whether that one lives."""
    if not _has_enough(context):
        return True
    with contextlib.suppress(NotExclusive):
        if context.lease.claim() is Claim.BUSY and may_retry:
            return False
    restorer.catch_up()
    work = Work(set(), 0.0, set(), proven=False, build=_FOLDER)
    if _has_enough(context) and (state := context.ledger.seal(work)):
        Publisher(context, restorer).upload(state)
    return True


def _has_enough(context: Context) -> bool:
    state = context.ledger.read()
    is_there = state.store == context.store.location and not state.unpublished
    published = state.files if is_there else {}
    with os.scandir(context.workspace.cache / _FOLDER) as entries:
        new = [e for e in entries if f"{_FOLDER}/{e.name}" not in published and "." not in e.name]
    return sum(entry.stat().st_size for entry in new) >= _WORTH_PUBLISHING
