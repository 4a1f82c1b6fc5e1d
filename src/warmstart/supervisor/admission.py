"""Whether a strict run has anything to start from. If it has not, it fails before a model loads."""

import contextlib

from warmstart.errors import Refused
from warmstart.identity.differences import Nearest, brief, nearest
from warmstart.identity.lenders import AMONG
from warmstart.plan.plan import Plan
from warmstart.store.interface import StoreError
from warmstart.supervisor.policy import Fatal, Finding, Near
from warmstart.transfer.borrow import Borrower
from warmstart.transfer.restore import Restorer


class Admission:
    def __init__(self, command: Plan, restorer: Restorer, borrower: Borrower) -> None:
        self._command, self._restorer, self._borrower = command, restorer, borrower

    def of_command(self, *, is_known: bool) -> list[Finding]:
        """Before it starts. It is not known if a launcher has yet to say what it runs."""
        command, borrower = self._command, self._borrower
        if self._has_own() or self._has_borrowed():
            return []
        if is_known and not command.member.has_peers and borrower.find(command.program):
            return []
        with self._restorer.or_give_up():
            if not is_known and borrower.is_on and borrower.lenders.has_any(command.program):
                return []
        return [] if self._has_borrowed() else self._refuse(self._nearest(command))

    def of_program(self, plan: Plan) -> list[Finding]:
        """As it imports its framework, and has borrowed what it can."""
        if self._has_own() or self._has_borrowed():
            return []
        near = self._nearest(plan)
        if not self._command.is_launcher or plan.program.model_cache or plan.member.has_peers:
            return self._refuse(near)
        # A launcher's step may well compile nothing.
        return [Near(near.id, brief(near.differences), is_lender=False)] if near else []

    def _has_own(self) -> bool:
        contents, location = self._restorer.ledger.read(), self._restorer.snapshots.store.location
        return bool(contents.build) and (contents.pulled or contents.store == location)

    def _has_borrowed(self) -> bool:
        """What an earlier run or `pull` has left will do, if the store cannot be asked."""
        contents, location = self._restorer.ledger.read(), self._restorer.snapshots.store.location
        is_of_store = self._restorer.store_failed and location in contents.lenders.values()
        has_copy = bool(contents.lenders) and (contents.pulled or is_of_store)
        return has_copy or any(each.may_suffice for each in self._borrower.taken.values())

    def _nearest(self, plan: Plan) -> Nearest | None:
        restorer = self._restorer
        with contextlib.suppress(StoreError):
            if not restorer.store_failed:
                return nearest(
                    restorer.snapshots, restorer.ledger.workspace.key, plan.program, AMONG
                )
        return None

    def _refuse(self, near: Nearest | None) -> list[Finding]:
        key, store = self._restorer.ledger.workspace.key, self._restorer.snapshots.store
        return [Fatal(Refused(self._command.no_snapshot(key, store.location, near)))]
