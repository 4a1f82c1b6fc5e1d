"""`why`: whether a command would start warm, and if not, what stands in the way."""

import msgspec

from warmstart.identity.differences import Difference, nearest
from warmstart.plan.plan import Plan
from warmstart.snapshot.builds import best_build
from warmstart.snapshot.manifest import Unusable
from warmstart.snapshot.stored import Snapshots
from warmstart.store import open_store
from warmstart.store.interface import Missing

# It reads a manifest for each, so this bounds its time in a store of any size.
AMONG = 250


class Verdict(msgspec.Struct, kw_only=True):
    """Its fields are public, as the output of `--json`."""

    key: str
    store: str
    hit: bool = False
    snapshot: str | None = None  # the one that it would restore, or else the nearest
    proven: bool = False
    differences: list[Difference] = []
    passed_over: list[str] = []


def why(plan: Plan) -> Verdict:
    store, trusted = open_store(plan.settings.store, read_only=True), plan.settings.trusted
    verdict = Verdict(key=plan.key.digest, store=store.location)
    snapshots = Snapshots(store, plan.key.digest, trusted)
    build = best_build(snapshots, prefer_proven=False) if plan.member.has_peers else None
    for snapshot in snapshots.list():
        try:
            manifest = snapshots.manifest(snapshot)
            if manifest.members and manifest.build != build:
                raise Unusable("another member's part of its build is missing")
        except (Missing, Unusable) as reason:
            verdict.passed_over.append(f"{snapshot.digest[:12]}: {reason}")
        else:
            verdict.hit, verdict.snapshot = True, snapshot.digest[:12]
            verdict.proven = manifest.proven
            return verdict
    if not verdict.passed_over and (found := nearest(store, plan.key.factors, trusted, AMONG)):
        verdict.snapshot, verdict.differences = found.listed.id, found.differences
    return verdict
