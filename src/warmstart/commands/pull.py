"""`warmstart pull`: bring the snapshot and the models to this host, and start nothing."""

import contextlib

from warmstart.commands.models import fetch_models
from warmstart.console import say
from warmstart.engines import hub
from warmstart.engines.command import Model
from warmstart.errors import WarmstartError, cause
from warmstart.jobs.part import Part
from warmstart.plan.plan import Plan
from warmstart.report.outputs import reporting
from warmstart.snapshot.builds import best_build
from warmstart.snapshot.stored import Snapshots
from warmstart.store import open_store
from warmstart.transfer.bytecode import Bytecode
from warmstart.transfer.restore import Restorer
from warmstart.workspace.directory import Workspace
from warmstart.workspace.ledger import Ledger, Outcome


def pull(plan: Plan) -> None:
    settings, store = plan.settings, open_store(plan.settings.store, read_only=True)
    with reporting(settings, store) as report:
        workspace = Workspace.open(settings.work_dir, plan.key, settings.trusted)
        key, ledger = workspace.key, Ledger(workspace)
        report.key, report.factors, report.workspace = (
            key.digest,
            dict(key.factors),
            str(workspace.path),
        )
        restorer = Restorer(
            Snapshots(store, key.digest, settings.trusted), ledger, settings, report
        )
        try:
            with contextlib.closing(workspace):
                ledger.recover(keeps_part=False)
                if found := _restore(plan, restorer):
                    ledger.amend(pulled=True)
                models = sorted(ledger.read().models)
            if plan.interpreter and not settings.no_bytecode:
                bytecode = Bytecode(plan, store, report)
                with contextlib.closing(bytecode.workspace):
                    if bytecode.restorer.refresh() is Outcome.DONE:
                        bytecode.ledger.amend(pulled=True)
        except OSError as error:
            raise WarmstartError(
                f"cannot restore into {workspace.path} ({cause(error)})"
            ) from error
        # A script's models are known only from the run that built its snapshot.
        fetch_models(
            plan, plan.command.models or [Model(*m) for m in models if hub.is_on_hub(m[0])]
        )
        if not found:
            raise WarmstartError(plan.no_snapshot(key, store.location))
        report.outcome, report.exit_status = "pulled", 0
        say(f"key {key} is on this host, in {workspace.path}")


def _restore(plan: Plan, restorer: Restorer) -> bool:
    if plan.member.has_peers:
        build = best_build(restorer.snapshots, prefer_proven=True)
        return build is not None and Part(restorer, plan.settings).take(build)
    if (outcome := restorer.restore_best(prefer_proven=True)) is Outcome.LATER:
        raise WarmstartError(f"another run is building in {restorer.ledger.workspace.path}")
    return outcome is Outcome.DONE
