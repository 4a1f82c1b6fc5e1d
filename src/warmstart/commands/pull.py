"""`warmstart pull`: bring the snapshot and the models to this host, and start nothing."""

import contextlib

from warmstart.commands.foresee import foresee
from warmstart.commands.models import fetch_models
from warmstart.commands.upgrade import keep_former_key
from warmstart.console import say
from warmstart.engines import hub
from warmstart.engines.command import Model
from warmstart.errors import WarmstartError, cause
from warmstart.identity.differences import nearest
from warmstart.identity.lenders import AMONG
from warmstart.jobs.part import Part
from warmstart.plan.plan import Plan
from warmstart.report.outputs import reporting
from warmstart.snapshot.stored import Snapshots
from warmstart.store import open_store
from warmstart.store.lease import Lease
from warmstart.transfer.borrow import Borrower
from warmstart.transfer.bytecode import Bytecode
from warmstart.transfer.restore import Restorer
from warmstart.workspace.directory import Workspace
from warmstart.workspace.ledger import Ledger, Outcome


def pull(plan: Plan) -> None:
    settings, store = plan.settings, open_store(plan.settings.store, read_only=True)
    with reporting(settings, store) as report:
        inner = foresee(plan := keep_former_key(plan, store), store)
        member = (inner or plan).member
        key = plan.key.plus("member", str(member)) if member.has_peers else plan.key
        workspace = Workspace.open(settings.work_dir, key, settings.trusted)
        key, ledger = workspace.key, Ledger(workspace)
        report.key, report.factors, report.workspace = (
            key.digest,
            dict(key.factors),
            str(workspace.path),
        )
        restorer = Restorer(
            Snapshots(store, key.digest, settings.trusted), ledger, settings, report
        )
        borrower = Borrower(
            restorer, Lease(store, key.digest, "", read_only=True), settings, report
        )
        try:
            with contextlib.closing(workspace):
                ledger.recover(keeps_part=False)
                if found := _restore(plan, inner, restorer, borrower):
                    ledger.amend(pulled=True)
                models = sorted(ledger.read().models | _models_of_lenders(inner, borrower))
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
        known = inner or plan
        asked = [Model(*each) for each in models if hub.is_on_hub(each[0])]
        fetch_models(known, known.command.models or asked)
        if not found:
            near = nearest(restorer.snapshots, key, known.program, AMONG)
            raise WarmstartError(plan.no_snapshot(key, store.location, near))
        report.outcome, report.exit_status = "pulled", 0
        say(f"key {key} is on this host, in {workspace.path}")


def _restore(plan: Plan, inner: Plan | None, restorer: Restorer, borrower: Borrower) -> bool:
    if (inner or plan).member.has_peers:
        part = Part(restorer, borrower, inner.program if inner else None, plan.settings)
        return (build := part.best_build()) is not None and part.take(build)
    outcomes = [restorer.restore_best(prefer_proven=True)]
    outcomes += [borrower.prefetch(inner.program)] if inner else []
    if Outcome.LATER in outcomes:
        raise WarmstartError(f"another run is building in {restorer.ledger.workspace.path}")
    return Outcome.DONE in outcomes


def _models_of_lenders(inner: Plan | None, borrower: Borrower) -> set[tuple[str, str]]:
    """Another script's say nothing of this one's."""
    name = inner and inner.program.factors["program"]
    return {
        model
        for lender in borrower.taken.values()
        if any(each.get("program") == name for each in lender.manifest.programs.values())
        for model in lender.manifest.models
    }
