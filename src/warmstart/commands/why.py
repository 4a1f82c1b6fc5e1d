"""`why`: whether a command would start warm, and if not, what stands in the way."""

import msgspec

from warmstart.commands.foresee import foresee
from warmstart.identity.differences import Difference, nearest
from warmstart.identity.fit import Program
from warmstart.identity.lenders import AMONG, Lenders
from warmstart.plan.plan import Plan
from warmstart.snapshot.builds import best_build
from warmstart.snapshot.index import Index
from warmstart.snapshot.manifest import Manifest, Unusable
from warmstart.snapshot.stored import Snapshot, Snapshots
from warmstart.store.interface import Missing


class Verdict(msgspec.Struct, kw_only=True):
    """Its fields are public, as the output of `--json`."""

    key: str
    store: str
    hit: bool = False  # by its own snapshot, or by one that differs in nothing that compilers see
    snapshot: str | None = None  # the one that it would start from, or else the nearest
    borrows: list[str] = []  # the caches that it would take from that, if it is another key's
    proven: bool = False
    differences: list[Difference] = []
    passed_over: list[str] = []

    def lines(self) -> list[str]:
        snapshot = f"snapshot {self.snapshot}{', proven' * self.proven}"
        differences = [f"  {difference}" for difference in self.differences]
        if self.hit and not (self.borrows or differences):
            return [f"hit: {snapshot}"]
        if self.hit:
            how = "; it differs only in what no compiler sees:" * bool(differences)
            return [f"borrow: {snapshot}{how}", *differences]
        lacks = f"no snapshot for key {self.key[:12]} in {self.store}"
        lines = [f"borrow, and may compile: {lacks}" if self.borrows else f"miss: {lacks}"]
        lines += [f"  passed over {reason}" for reason in self.passed_over]
        if self.snapshot:
            lends = f", and lends {', '.join(self.borrows)}" * bool(self.borrows)
            lines += [f"the nearest is {self.snapshot}{lends}; from there to this command:"]
        return lines + differences


def why(plan: Plan) -> Verdict:
    store, settings = plan.settings.open_store(read_only=True), plan.settings
    inner = foresee(plan, store)
    member = (inner or plan).member
    key = plan.key.plus("member", str(member)) if member.has_peers else plan.key
    verdict = Verdict(key=key.digest, store=store.location)
    snapshots = Snapshots(store, key.digest, settings.trusted)
    own = _own(snapshots, verdict, is_member=member.has_peers)
    if own and (not inner or _is_of(own[1], inner.program)):
        verdict.hit, verdict.snapshot, verdict.proven = True, own[0].digest[:12], own[1].proven
        return verdict
    lender = None
    if inner and settings.borrows:
        lenders = Lenders(snapshots, Index(store, settings.trusted), key)
        lender = lenders.of(inner.program, needs_all=True)
    if lender and lender.manifest.members:
        complete = best_build(snapshots.of(lender.manifest.key), prefer_proven=True)
        lender = lender if complete == lender.manifest.build else None
    if lender:
        verdict.hit, verdict.snapshot = lender.is_equal, lender.snapshot.digest[:12]
        verdict.proven = lender.is_equal and lender.manifest.proven
        verdict.borrows, verdict.differences = lender.caches, [*lender.differences]
    elif not verdict.passed_over and (
        near := nearest(snapshots, key, (inner or plan).program, AMONG)
    ):
        verdict.snapshot, verdict.differences = near.id, near.differences
    return verdict


def _own(
    snapshots: Snapshots, verdict: Verdict, *, is_member: bool
) -> tuple[Snapshot, Manifest] | None:
    build = best_build(snapshots, prefer_proven=False) if is_member else None
    for snapshot in snapshots.list():
        try:
            manifest = snapshots.manifest(snapshot)
            if manifest.members and manifest.build != build:
                raise Unusable("another member's part of its build is missing")
            return snapshot, manifest
        except (Missing, Unusable) as reason:
            verdict.passed_over.append(f"{snapshot.digest[:12]}: {reason}")
    return None


def _is_of(manifest: Manifest, program: Program) -> bool:
    """A launcher's key stays the same when what it starts does not."""
    if not manifest.programs:
        return True
    if program.is_guess:  # the key is that of the program itself
        return True
    seen = manifest.programs.get(program.suffix)
    return seen is not None and (
        not program.model_cache or program.may_have(program.model_cache, seen)
    )
