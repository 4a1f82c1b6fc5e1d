"""The program behind a launcher, for the commands that start nothing: `why`, `pull` and `doctor`.

It is read from the launcher's own words if they are plain, and else taken from what an earlier
run of that launcher has seen. Either way its interpreter is asked what it holds now.
"""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from warmstart.engines import launchers
from warmstart.identity.differences import differences, recent
from warmstart.identity.fit import Program
from warmstart.identity.queries import Query
from warmstart.plan.plan import Introduction, Plan, within
from warmstart.probe import variables
from warmstart.probe.children import boot_first
from warmstart.snapshot.stored import Snapshots
from warmstart.store.interface import Store, StoreError

_QUESTION = (
    "import json, sys; from _warmstart_probe import program; "
    "print('\\n' + json.dumps(program.describe()))"
)
# The factors that only a run of the launcher can tell.
_OF_THE_LAUNCH = "program", "command", "option:", "script:", "model:", "hf-config-path:", "env:"


def foresee(plan: Plan, store: Store) -> Plan | None:
    """None if the launcher's program is not known."""
    if not plan.is_launcher:
        return plan
    with within("."), contextlib.suppress(OSError, ValueError, KeyError):
        if launch := launchers.read(plan.argv, plan.environ):
            os.chdir(launch.directory)
            if told := _ask(plan, launch.python, launch.environ):
                return plan.for_introduction(replace(told, argv=[*launch.argv]))
    with contextlib.suppress(StoreError):
        return _as_seen(plan, Snapshots(store, plan.key.digest, plan.settings.trusted))
    return None


def _as_seen(plan: Plan, snapshots: Snapshots) -> Plan | None:
    def launch(factors: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in factors.items() if name.startswith(_OF_THE_LAUNCH)}

    own = Program.of(plan.key.factors)
    for _, manifest in recent(snapshots):
        if launch(Program.of(manifest.factors).factors) == launch(own.factors):
            found = {}
            for seen in manifest.programs.values():
                if told := _ask(plan, [f"{seen.get('python-prefix')}/bin/python3"], plan.environ):
                    now = plan.for_introduction(replace(told, argv=["python"]))
                    factors = now.program.factors
                    kept = {name: factors[name] for name in factors.keys() - launch(factors).keys()}
                    program = replace(now.program, factors=kept | launch(seen))
                    found[bool(differences(seen, program.factors))] = replace(now, program=program)
            return found.get(True) or found.get(False)  # of several Pythons, one that has changed
    return None


def _ask(plan: Plan, python: Sequence[str], environ: Mapping[str, str]) -> Introduction | None:
    with_probe = {**environ, "PYTHONPATH": boot_first(environ.get("PYTHONPATH", ""))}
    with_probe.pop(variables.CHANNEL, None)
    for line in Query([*python, "-c", _QUESTION], with_probe).lines():
        with contextlib.suppress(ValueError):
            return msgspec.convert(json.loads(line), Introduction)
    return None
