"""Lets a fleet upgrade warmstart without compiling first, even where that changes a key."""

import contextlib

from warmstart.console import say
from warmstart.identity.former import KEY_RULES
from warmstart.plan.plan import Plan
from warmstart.snapshot.manifest import Unusable
from warmstart.snapshot.stored import Snapshots
from warmstart.store.interface import Missing, Store, StoreError
from warmstart.workspace.directory import Workspace


def keep_former_key(plan: Plan, store: Store) -> Plan:
    """Until `compile` has made a snapshot under the key that it has now."""
    former = plan.as_formerly()
    if former.key.digest == plan.key.digest or not _has_only(former, plan, store):
        return plan
    say(f"using the key of an earlier release; renew it with: {plan.command_line('compile')}")
    return former


def _has_only(former: Plan, plan: Plan, store: Store) -> bool:
    settings = plan.settings
    try:
        old = Snapshots(store, former.key.digest, settings.trusted)
        if not (listed := old.list()) or old.of(plan.key.digest).list():
            return False
        with contextlib.suppress(Missing, Unusable):
            return old.manifest(listed[0]).key_rules < KEY_RULES
        return False
    except StoreError:  # so a copy on this host will have to do
        was, now = (Workspace.path_of(settings.work_dir, e.key) for e in (former, plan))
        return was.exists() and not now.exists()
