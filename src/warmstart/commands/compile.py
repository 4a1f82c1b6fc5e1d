"""`warmstart compile`: build, then restart from the snapshot alone until nothing compiles."""

import contextlib
import select
import signal
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from warmstart import debug
from warmstart.commands.models import fetch_models, on_record, require_models
from warmstart.commands.run import Spawned
from warmstart.commands.tags import tag_proof
from warmstart.console import say, shorten, warn
from warmstart.engines.command import Model
from warmstart.engines.requests_file import WarmupRequest
from warmstart.errors import WarmstartError
from warmstart.identity.resolver import Resolver
from warmstart.plan.plan import Plan
from warmstart.plan.settings import Settings
from warmstart.process.child import Child, shell_status
from warmstart.process.keeper import kill_descendants
from warmstart.report.outputs import reporting
from warmstart.report.report import Compile, Report
from warmstart.snapshot.checkouts import Checkout, merged
from warmstart.snapshot.manifest import Redone
from warmstart.snapshot.stored import Snapshots
from warmstart.store.bounded import Bounded
from warmstart.store.interface import Store, StoreError, require_lasting, scratch_name
from warmstart.supervisor.live import Supervisor
from warmstart.supervisor.programs import Programs

# For a server to finish its shutdown, as long as Kubernetes allows by default.
_GRACE = 30.0
# A warm start may reach code that a cold one did not, and that again more. So passes go on while
# they compile less, and until this many in a row have not.
_MOST_WITHOUT_GAIN = 2
_MOST_NAMED, _LONGEST_NAME = 5, 100
_NO_COMPILER = (
    "no compiler ran, so this proves only that the command needs none; if it should have "
    "compiled, see that it gets that far, and that `warmstart doctor` finds its frameworks"
)
_NO_SERVER = "--requests needs a server; say where it listens with --ready"


def prove(plan: Plan, requests: Sequence[WarmupRequest], tags: Sequence[str]) -> None:
    store = plan.settings.open_store(read_only=False)
    if requests and not plan.may_serve:
        raise WarmstartError(_NO_SERVER)
    with reporting(plan.settings, store) as report:
        check_writable(store, plan.settings)
        if plan.settings.offline:
            require_models(plan)
        elif named := plan.command.models:
            snapshots = Snapshots(store, plan.key.digest, plan.settings.trusted)
            recorded = on_record(Resolver(snapshots, plan.key)) or ()
            plan = replace(plan, checkouts=fetch_models(plan, named, recorded))
        counts: list[int] = []  # of each pass's compiles
        while True:
            say(f"pass {len(counts) + 1}: starting the command as on a fresh host")
            earlier = len(report.compiles)
            compiles, programs, checkouts = _one_pass(plan, store, report, requests)
            if compiles is None:
                break
            counts.append(len(compiles))
            if len(counts) - counts.index(min(counts)) > _MOST_WITHOUT_GAIN:
                raise WarmstartError(_unsettled(len(counts), compiles))
            server = programs.server or plan
            if not (plan.command.models or plan.settings.offline):  # a launcher's are known by now
                fetch_models(server, _at_commits(server.command.models, checkouts))
            # With the models fetched, a restart also shows that the server needs no hub.
            offline = plan.settings.offline or bool(server.command.models)
            settings = replace(plan.settings, force=False, no_borrow=True, offline=offline)
            redone = plan.redone | programs.timesheet.uncached
            plan = replace(plan, settings=settings, redone=redone, checkouts=checkouts)
        if report.outcome == "idle" and not report.compiles:
            report.warn(_NO_COMPILER)
        for tag in tags:
            tag_proof(store, report.key or "", plan.settings.trusted, tag)
        report.outcome, report.exit_status = "proven", 0
        for each in checkouts:
            say(f"the proof is of commit {each.commit[:12]} of {each.name}")
        uncached = programs.timesheet.of(programs.timesheet.uncached)
        _tell_redone({name: uncached[name] for name in report.redone})
        number, nothing = len(counts) + 1, "nothing else" if report.redone else "nothing"
        nothing += " that is not exempt" if report.compiles[earlier:] else ""
        say(f"proven: pass {number} compiled {nothing}; snapshot {_proof(report)} is ready")


class _Pass(Spawned):
    """The command, run for warmstart's own ends. It leaves nothing behind."""

    def __init__(self, plan: Plan, requests: Sequence[WarmupRequest]) -> None:
        super().__init__(plan, Child())
        self._requests, self._is_stopped = requests, False

    def ready(self, server: Plan) -> WarmstartError | None:
        """Warm it up and stop it. However it then ends, that counts as success."""
        from warmstart.commands.warmup import warm_up_server

        try:
            warm_up_server(server, self._requests)
        except Exception as error:  # or the server would run for ever
            return WarmstartError(debug.describe(error))
        self._is_stopped = True
        stop(self._child)
        return None

    def wait(self) -> int:
        status = self._child.wait()
        kill_descendants()
        # After an interrupt its work was cut short, whatever it says itself.
        return -self._child.interrupted_by or (0 if self._is_stopped else status)


def _one_pass(
    plan: Plan, store: Bounded, report: Report, requests: Sequence[WarmupRequest]
) -> tuple[list[Compile] | None, Programs, list[Checkout]]:
    """What it compiled, what its programs were, and the commits that the next pass must get.

    None if no member compiled or borrowed. Then the snapshot is published as proven.
    """
    earlier, supervisor = (
        len(report.compiles),
        Supervisor(plan, store, report, _Pass(plan, requests)),
    )
    if status := supervisor.run():
        raise WarmstartError(f"the command ended with status {shell_status(status)}")
    state, job, use = supervisor.state, supervisor.tasks.job, supervisor.tasks.model_use
    if requests and not state.policy.is_server:
        raise WarmstartError(_NO_SERVER)
    if state.unpublished:
        raise WarmstartError(f"could not publish: {state.unpublished}")
    compiles = [each for each in report.compiles[earlier:] if not state.policy.is_exempt(each)]
    is_new = compiles or state.verdict.has_borrowed or (job and job.has_compiled)
    is_new = is_new or use.has_moved
    if is_new and job:
        job.await_parts()  # or the next pass would start cold
    return (
        compiles if is_new else None,
        supervisor.tasks.programs,
        merged(plan.checkouts, use.checkouts()),
    )


def _at_commits(models: Sequence[Model], checkouts: Sequence[Checkout]) -> list[Model]:
    """With all of their files: offline, an engine may load others than it did."""
    commits = {(each.name, each.revision): each.commit for each in checkouts}
    return [replace(each, commit=commits.get((each.name, each.revision), "")) for each in models]


def stop(child: Child) -> None:
    """Ask a server to end, then insist."""
    child.send(signal.SIGTERM)
    if not (child.has_ended or select.select([child.ended], [], [], _GRACE)[0]):
        child.send(signal.SIGKILL)


def check_writable(store: Store, settings: Settings) -> None:
    """Now, rather than after an hour of downloading and compiling."""
    if not settings.publishes:
        raise WarmstartError("--trust needs --sign here, or its own snapshot would be refused")
    require_lasting(store)
    before = store.identity()
    store.put(name := scratch_name(store), [])
    with contextlib.suppress(StoreError):  # some builders may write, but not delete
        store.delete(name)
    if store.identity() != before:
        warn(f"made a new store in {store.location}; if you meant one that exists, check its mount")


def _proof(report: Report) -> str:
    """The id of the latest snapshot that any pass has published or restored."""
    transfers = [*report.restored, *report.published]
    return max(transfers, key=lambda each: int(each.snapshot.partition("-")[0])).id


def _tell_redone(redone: Mapping[str, Redone]) -> None:
    """A line for each reason."""
    by_reason: dict[str, list[str]] = {}
    for name in sorted(redone):
        by_reason.setdefault(redone[name].reason, []).append(name)
    for reason, names in by_reason.items():
        total = sum(redone[name].seconds for name in names)
        say(f"every start takes {total:.1f} s to redo {_listed(names)}, since {reason}")


def _unsettled(number: int, compiles: list[Compile]) -> str:
    names = list(dict.fromkeys(map(str, compiles))) or ["something in another member"]
    return (
        f"not proven: pass {number} still compiled {_listed(names)}; "
        "if its compiler never caches that, exempt it with --allow-compile"
    )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(shorten(name, _LONGEST_NAME) for name in names[:_MOST_NAMED]) + more
