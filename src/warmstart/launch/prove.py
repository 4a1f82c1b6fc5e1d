"""`warmstart compile`: build, then restart from the snapshot alone until nothing compiles."""

import contextlib
import os
from collections.abc import Sequence

from msgspec.structs import replace

from warmstart.console import say
from warmstart.engines.requests_file import Request
from warmstart.errors import WarmstartError, cause
from warmstart.launch.activity import Compile
from warmstart.launch.child import Child, Keeper, shell_status
from warmstart.launch.context import Context
from warmstart.launch.models import fetch_models, require_models
from warmstart.launch.plan import Plan
from warmstart.launch.report import Report
from warmstart.launch.run import reporting, supervise
from warmstart.launch.session import Session
from warmstart.store import open_store
from warmstart.store.bounded import Bounded
from warmstart.store.interface import SCRATCH, Store, StoreError

# One to build, one for what only a warm start compiles, and one to show that this was all.
PASSES = 3
_MOST_NAMED = 5


def prove(plan: Plan, requests: Sequence[Request]) -> None:
    store = open_store(plan.settings.store)
    if requests and not plan.health:
        raise WarmstartError("--requests needs a server; say where it listens with --ready")
    if not plan.settings.publishes:
        raise WarmstartError("--trust needs --sign here, or the restart would refuse the snapshot")
    with reporting(plan, store) as report:
        _check_writable(store)
        if plan.settings.offline:
            require_models(plan)
        else:
            fetch_models(plan, plan.command.models)
        for number in range(1, PASSES + 1):
            say(f"pass {number} of at most {PASSES}: starting the command as on a fresh host")
            session = _one_pass(plan, store, report, requests)
            if not session.has_compiled:
                break
            # With the models fetched, a restart also shows that the server needs no hub.
            offline = plan.settings.offline or bool(plan.command.models)
            settings = replace(plan.settings, force=False, offline=offline)
            plan = replace(plan, settings=settings)
        else:
            raise WarmstartError(_unsettled(session.unexpected_compiles))
        report.outcome, report.exit_status = "proven", 0
        say(f"proven: pass {number} compiled nothing; key {(report.key or '')[:12]} is ready")


def _one_pass(plan: Plan, store: Bounded, report: Report, requests: Sequence[Request]) -> Session:
    """If it has compiled nothing, the snapshot has been published as proven."""
    earlier, report.ready = report.compiles, False
    context = Context.open(plan, store, report)
    if not context.ledger.clear():
        context.workspace.close()
        raise WarmstartError(
            f"another run is using {context.workspace.path}, so no pass can start afresh; "
            "stop it, or compile on another host"
        )
    session = Session(context)

    def exercise(child: Child) -> None:
        from warmstart.launch.warmup import warm_up

        assert plan.health
        try:
            warm_up(plan.health, plan.command.api_key, requests)
        except Exception as error:  # or the server would run for ever
            session.guard.fail(WarmstartError(cause(error)))
        else:
            child.stop()

    status = supervise(session, Keeper(), exercise)
    report.compiles = earlier + report.compiles
    if status:
        raise WarmstartError(f"the command ended with status {shell_status(status)}")
    if session.checkpoints.error:
        raise WarmstartError(f"could not publish: {session.checkpoints.error}")
    return session


def _check_writable(store: Store) -> None:
    """Now, rather than after an hour of downloading and compiling."""
    store.put(name := f"{SCRATCH}/{os.urandom(8).hex()}", [])
    with contextlib.suppress(StoreError):  # some builders may write, but not delete
        store.delete(name)


def _unsettled(compiles: list[Compile]) -> str:
    names = list(dict.fromkeys(map(str, compiles))) or ["something in another member"]
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return (
        f"not proven: pass {PASSES} still compiled {', '.join(names[:_MOST_NAMED])}{more}; "
        "if its compiler never caches that, exempt it with --allow-compile"
    )
