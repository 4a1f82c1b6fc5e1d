"""Carries out the tasks that `step.py` asks for. Each ends in one event, a failure too."""

import contextlib
import math
import os
from collections.abc import Callable

from warmstart import debug
from warmstart.console import say
from warmstart.errors import Refused
from warmstart.identity.key import Key
from warmstart.jobs.job import Job
from warmstart.plan.plan import Plan
from warmstart.report.report import Report
from warmstart.snapshot.stored import Snapshots
from warmstart.store.interface import Store, StoreError
from warmstart.store.lease import Lease, this_run
from warmstart.supervisor import events as e
from warmstart.supervisor.election import LIST_EVERY, Election
from warmstart.supervisor.evidence import Evidence
from warmstart.supervisor.policy import Fatal, Finding, FirstRelease, Policy
from warmstart.transfer.publish import Publisher
from warmstart.transfer.restore import Restorer
from warmstart.workspace.directory import Workspace
from warmstart.workspace.ledger import Ledger, Outcome
from warmstart.workspace.record import Work


class Tasks:
    snapshots_type = Snapshots

    def __init__(
        self,
        plan: Plan,
        policy: Policy,
        store: Store,
        report: Report,
        enter: Callable[[Key], Workspace],
        clock: Callable[[], float],
    ) -> None:
        self._plan, self._policy, self._settings = plan, policy, plan.settings
        self._store, self._report, self._enter, self._clock = store, report, enter, clock
        self._uses_store = not (plan.settings.plain or plan.member.has_peers)
        self._repair_at = -math.inf
        self.is_ready: Callable[[], bool] = bool
        self.models: dict[str, str] = {}  # that the command has asked the hub for, and revisions
        self.workspace: Workspace | None = None
        self.job: Job | None = None

    def perform(self, task: e.Task) -> e.Done | e.Failed:
        store_had_failed = isinstance(task, e.Publish) and self.restorer.store_failed
        try:
            done: e.Done | None = getattr(self, f"_{type(task).__name__.lower()}")(task)
            return done or e.Done(task)
        except Exception as error:
            reason = debug.describe(error)
            if isinstance(error, OSError) and self.workspace:
                reason = f"cannot use {self.workspace.path} ({reason})"
            return e.Failed(task, reason, is_told=store_had_failed)

    def close(self, *, vouches: bool) -> None:
        if self.job:
            self.job.part.use.release()
        if self.workspace:
            self.workspace.close(vouches=vouches and not self._evidence.unexplained)

    def _open(self, task: e.Open) -> e.Done:
        self._move_to(self._plan.key)
        if self._plan.member.has_peers:
            self.job = Job(self._plan.member, self.restorer, self._settings, self._report)
            if not self.job.join():
                self.close(vouches=True)
                self._move_to(self._plan.key.plus("apart", os.urandom(8).hex()))
        return e.Done(task, self.ledger.version)

    def _move_to(self, key: Key) -> None:
        settings, workspace = self._settings, self._enter(key)
        self.ledger, key = Ledger(workspace), workspace.key
        self._evidence = Evidence(self.ledger, self._policy, self._clock)
        self.workspace = workspace
        self._report.key, self._report.factors = key.digest, dict(key.factors)
        self._report.workspace = str(workspace.path)
        if settings.plain:
            workspace.disk.touch("plain")
        if settings.proving:
            self.ledger.start_afresh()
        self.ledger.recover(keeps_part=settings.strict)
        snapshots = self.snapshots_type(self._store, key.digest, settings.trusted)
        self._lease = Lease(
            self._store, key.digest, this_run(), read_only=not settings.publishes, clock=self._clock
        )
        self.restorer = Restorer(snapshots, self.ledger, settings, self._report)
        self._publisher = Publisher(self.restorer, self._lease, settings, self._plan.secrets)
        self._election = Election(
            self.restorer, self._lease, self._report, self._clock, uses_store=self._uses_store
        )

    def _restore(self, task: e.Restore) -> e.Done:
        outcome = self.restorer.refresh() if self._uses_store else Outcome.NEVER
        if not (self.restorer.store_failed or self._settings.plain):
            with contextlib.suppress(StoreError):
                if not self._settings.trusted and self._store.is_world_writable():
                    self._report.warn(
                        f"anyone can write to {self._store.location}, and so run code in this "
                        "command; narrow its mode, or use --sign and --trust"
                    )
                self._recognise_store(has_snapshot=outcome is not Outcome.NEVER)
        findings: list[Finding] = []
        if self._settings.strict:
            contents, location = self.ledger.read(), self._store.location
            if not (contents.build and (contents.pulled or contents.store == location)):
                findings = [
                    Fatal(Refused(self._plan.no_snapshot(self.ledger.workspace.key, location)))
                ]
            elif not contents.source_digests:
                findings = [FirstRelease()]
                say(
                    "this snapshot is from the first release, and does not notice an edit to an "
                    f"imported module; renew it with: {self._policy.compile_command}"
                )
        return e.Done(task, self.ledger.version, outcome, findings=tuple(findings))

    def _recognise_store(self, *, has_snapshot: bool) -> None:
        """What was published while the store's mount was missing is not in the real store."""
        contents = self.ledger.read()
        found = (
            self._store.identity()
            if self._uses_store and contents.store == self._store.location
            else ""
        )
        if found not in ("", contents.store_id):
            is_owed = contents.store_id and not has_snapshot
            self.ledger.amend(store_id=found, **({"unpublished": True} if is_owed else {}))

    def _confirm(self, task: e.Confirm) -> e.Done:
        assert self.job
        self.job.confirm(has_compiled=task.has_compiled)
        return e.Done(task, self.ledger.version)

    def _check(self, task: e.Check) -> e.Done:
        began, is_compiling = self._clock(), task.activity.is_compiling
        insists = self._settings.strict and not is_compiling  # or its next miss would end it
        explains = self._evidence.explains(task.activity)
        if self.ledger.check(explains, is_compiling=is_compiling, insists=insists):
            self._repair_at = -math.inf
            self._report.warn(f"files in {self.ledger.workspace.path} were removed or damaged")
        gains = (*self._evidence.gains(task.activity),) if task.seeks_evidence else ()
        is_due = began >= self._repair_at and self.ledger.read().lost
        repair = e.Repair(is_first=self._repair_at == -math.inf) if is_due else None
        took = self._clock() - began
        return e.Done(task, self.ledger.version, pause=took, repair=repair, findings=gains)

    def _repair(self, task: e.Repair) -> e.Done:
        try:
            with self.restorer.or_give_up():
                self.restorer.catch_up(only_lost=True)
        finally:
            self._repair_at = self._clock() + LIST_EVERY
        return e.Done(task, self.ledger.version)

    def _contend(self, task: e.Contend) -> e.Done:
        return self._election.contend(task)

    def _renew(self, _: e.Renew) -> None:
        self._lease.renew()

    def _release(self, task: e.Release) -> None:
        self._election.release(task)

    def _askready(self, task: e.AskReady) -> e.Done:
        return e.Done(task, outcome=Outcome.DONE if self.is_ready() else Outcome.NEVER)

    def _seal(self, task: e.Seal) -> e.Done:
        work = Work(
            compiles=frozenset(each.digest for each in task.activity.unsealed),
            seconds=task.activity.seconds,
            models=frozenset(self.models.copy().items()),
            proven=task.proven,
            source_digests=task.verdict.uses_digests,
            is_shareable=lambda path: (
                task.verdict.vouches and path not in self._evidence.unexplained
            ),
            secrets=self._plan.secrets,
        )
        outcome = self.ledger.seal(work, self._evidence.explains(task.activity))
        owes = self._publisher.owes()
        if self._settings.publishes and self._uses_store and not owes:
            self._publisher.remove_damaged()
        return e.Done(task, self.ledger.version, outcome, owes=owes)

    def _publish(self, task: e.Publish) -> e.Done:
        if self.job:
            if task.has_compiled:
                self.job.confirm(has_compiled=True)
            outcome = self.job.publish(self._publisher, is_final=task.is_final, proven=task.proven)
        elif self._lease.held or not self._election.neighbours_turn():
            outcome = self._publisher.publish()
            with contextlib.suppress(StoreError):
                self._recognise_store(has_snapshot=True)
        else:
            outcome = Outcome.LATER
        return e.Done(task, self.ledger.version, outcome)
