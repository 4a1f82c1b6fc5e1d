"""`doctor`: tries what a run depends on, and says what to do about each finding."""

from collections.abc import Iterator

from warmstart.commands.doctor import host, probe
from warmstart.commands.doctor.diagnosis import Diagnosis
from warmstart.commands.doctor.store import Trial
from warmstart.commands.foresee import foresee
from warmstart.plan.plan import Plan
from warmstart.store import open_store


def examine(plan: Plan) -> Iterator[Diagnosis]:
    settings = plan.settings
    store, other = (open_store(settings.store, read_only=settings.read_only) for _ in range(2))
    yield from Trial(store, other).findings(read_only=settings.read_only)
    yield host.work_dir(settings.work_dir)
    yield from host.caches(plan.environ)
    if not (inner := foresee(plan, store)) and plan.interpreter:
        detail = (
            f"cannot tell which Python {plan.argv[0]} starts; trying {plan.interpreter.executable}"
        )
        yield Diagnosis(
            "warning", "probe", detail, "run it once, or name that one: doctor -- PYTHON"
        )
    yield from probe.versions(inner or plan)
    yield from probe.trials(inner or plan)
