"""`warmstart pull`: bring the snapshot and the models to this host, and start nothing."""

import contextlib

from warmstart.console import say
from warmstart.engines import hub
from warmstart.engines.command import Model
from warmstart.errors import WarmstartError, cause
from warmstart.launch.bytecode import Bytecode
from warmstart.launch.context import Context
from warmstart.launch.errands import Errands
from warmstart.launch.models import fetch_models
from warmstart.launch.part import Part
from warmstart.launch.plan import Plan
from warmstart.launch.restorer import Restorer
from warmstart.launch.run import reporting
from warmstart.snapshot.builds import best_build
from warmstart.store import open_store


def _restore(context: Context) -> bool:
    if not context.plan.member.has_peers:
        return Restorer(context, Errands(context)).catch_up(prefer_proven=True)
    build = best_build(context.shelf, prefer_proven=True)
    return build is not None and Part(context).take(build)


def pull(plan: Plan) -> None:
    store = open_store(plan.settings.store, read_only=True)
    with reporting(plan, store) as report:
        context = Context.open(plan, store, report)
        with contextlib.closing(context.workspace):
            try:
                found = _restore(context)
            except OSError as error:
                path = context.workspace.path
                raise WarmstartError(f"cannot restore into {path} ({cause(error)})") from error
            state = context.ledger.mark_pulled() if found else context.ledger.read()
            Bytecode(context).pull()
        # A script's models are known only from the run that built its snapshot.
        noted = [Model(*each) for each in sorted(state.models) if hub.is_on_hub(each[0])]
        fetch_models(plan, plan.command.models or noted)
        if not found:
            raise WarmstartError(context.no_snapshot)
        report.outcome, report.exit_status = "pulled", 0
        say(f"key {context.workspace.key} is on this host, in {context.workspace.path}")
