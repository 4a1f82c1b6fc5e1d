"""Whether a strict run has anything to start from. If it has not, it fails before a model loads."""

import contextlib

from warmstart.console import say
from warmstart.errors import Refused
from warmstart.identity.differences import Nearest, brief, nearest
from warmstart.identity.lenders import AMONG
from warmstart.plan.plan import Plan
from warmstart.store.interface import StoreError
from warmstart.supervisor.policy import Fatal, Finding, FirstRelease, Near
from warmstart.transfer.borrow import Borrower
from warmstart.transfer.restore import Restorer


def admit(
    command: Plan, plan: Plan | None, restorer: Restorer, borrower: Borrower
) -> list[Finding]:
    """`plan` is of one of the command's programs. None if they are not known yet."""
    contents, location = restorer.ledger.read(), restorer.snapshots.store.location
    if contents.build and (contents.pulled or contents.store == location):
        if contents.source_digests or plan not in (None, command):
            return []
        say(
            "this snapshot is from the first release, and does not notice an edit to an "
            f"imported module; renew it with: {command.command_line('compile')}"
        )
        return [FirstRelease()]
    is_of_store = restorer.store_failed and location in contents.lenders.values()
    if contents.lenders and (contents.pulled or is_of_store):
        return []
    if any(each.may_suffice for each in borrower.taken.values()):
        return []
    key, near = restorer.ledger.workspace.key, None
    with contextlib.suppress(StoreError):
        if not plan and borrower.is_on and borrower.lenders.has_any(command.program):
            return []
        if not restorer.store_failed:
            near = nearest(restorer.snapshots, key, (plan or command).program, AMONG)
    if plan and command.is_launcher and not (plan.program.model_cache or plan.member.has_peers):
        return _named(near)  # a launcher's step that may well compile nothing
    return [Fatal(Refused(command.no_snapshot(key, location, near)))]


def _named(near: Nearest | None) -> list[Finding]:
    return [Near(near.id, brief(near.differences), is_lender=False)] if near else []
