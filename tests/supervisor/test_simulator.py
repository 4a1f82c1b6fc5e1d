"""The simulated fleet keeps the invariants, and notices when a fault is put back."""

import math
import subprocess
import sys

import pytest
from msgspec.structs import replace

from cluster import ROOT
from simulator.clock import Violation
from simulator.fleet import Fleet
from warmstart.identity import fit
from warmstart.identity.resolver import Resolver
from warmstart.store import lease
from warmstart.store.agenda import Agenda
from warmstart.supervisor import sealing
from warmstart.workspace import damage, record
from warmstart.workspace.directory import BUILDING, Workspace
from warmstart.workspace.ledger import Ledger


def simulate(*options):
    argv = [sys.executable, "-m", "simulator", *options]
    return subprocess.run(argv, cwd=ROOT / "lab", capture_output=True, text=True)


def test_a_thousand_seeds_keep_the_invariants():
    done = simulate("--seeds=1000")
    assert done.stdout.startswith("0 failed, 1,000 seeds"), done.stdout + done.stderr


def test_a_waiter_that_misses_behind_an_idle_builder_takes_the_lease():
    trace = simulate("--first=12", "--seeds=1", "--trace").stdout

    assert "Claim.IDLE" in trace
    assert trace.splitlines()[-1].startswith("0 failed")


@pytest.mark.parametrize("seed", [1864, 2026, 4488, 5987, 9764])
def test_a_sweep_that_gives_up_on_another_programs_builder_still_compiles_once(seed):
    trace = simulate(f"--first={seed}", "--seeds=1", "--trace").stdout

    assert "within_sweep=True" in trace
    assert trace.splitlines()[-1].startswith("0 failed")


@pytest.mark.parametrize("seed", [27305, 30981], ids=["a neighbour's seal", "a prune of all"])
def test_a_snapshot_lends_what_its_run_has_compiled(seed):
    assert simulate(f"--first={seed}", "--seeds=1").stdout.startswith("0 failed")


def test_a_seed_replays_exactly():
    first, second = (simulate("--seeds=5", "--trace").stdout.splitlines()[:-1] for _ in range(2))
    assert first == second
    assert any("FAULT" in line for line in first)


def publish_without_checking(patch):
    patch.setattr(damage, "changed", lambda *_: {})


def give_up_the_election_for_good(patch):
    original = sealing.sealed

    def sealed(change, task, done):
        if change.state.owes_waiters and not done.owes:
            change.state.alone_until = math.inf
        original(change, task, done)

    patch.setattr(sealing, "sealed", sealed)


def let_the_lease_outlive_its_coordinator(patch):
    original = lease.Lease._take

    def take(self, number):
        clock, run = self._clock, self._clock.owner

        def renew():
            while self.held:
                clock.sleep(lease.RENEW_EVERY)
                if run.is_dead:
                    self.renew()

        claim = original(self, number)
        clock.spawn(None, renew)
        return claim

    patch.setattr(lease.Lease, "_take", take)


def split_the_ranks(patch):
    original = Workspace.flag
    patch.setattr(
        Workspace, "flag", lambda w, name, *on: name == BUILDING or original(w, name, *on)
    )


def let_a_generation_lose_files(patch):
    original = Ledger.read
    patch.setattr(Ledger, "read", lambda ledger: replace(original(ledger), lost=set()))


def borrow_across_gpus(patch):
    patch.setattr(fit, "_must_match", lambda *_: {})


def publish_what_was_only_borrowed(patch):
    original = record.note_seal

    def note_seal(contents, files, found, work, **more):
        return original(contents, files, found, replace(work, adopts=True), **more)

    patch.setattr(record, "note_seal", note_seal)


def share_one_folder_between_variants(patch):
    patch.setattr(fit.Program, "folder", lambda _, cache: cache)


def forget_which_variant_a_folder_is_for(patch):
    original = record._note_needs

    def note_needs(contents, programs):
        original(contents, programs)
        if len(contents.needs) > 1:
            contents.needs = {folder: {"gpu": "several"} for folder in contents.needs}

    patch.setattr(record, "_note_needs", note_needs)


def hand_over_only_at_a_pause(patch):
    patch.setattr(sealing, "_finished", lambda _: None)


def wait_out_another_programs_build(patch):
    hand_over_only_at_a_pause(patch)  # which would end the wait too
    patch.setattr(Agenda, "seconds_for", lambda *_: math.inf)


def let_why_choose_for_itself(patch):
    def first_own(resolver):
        listed = resolver.own()
        return (listed[-1], resolver.snapshots.manifest(listed[-1])) if listed else None

    patch.setattr(Resolver, "first_own", first_own)


def wait_for_no_other_key(patch):
    patch.setattr(lease.Lease, "lasts", lambda *_: False)


# To save time, for those that few fleets show.
FIRST_SEEDS = {
    let_why_choose_for_itself: 1870,
    hand_over_only_at_a_pause: 100,
    forget_which_variant_a_folder_is_for: 1080,
    split_the_ranks: 230,
}


@pytest.mark.parametrize(
    ("put_back", "violation"),
    [
        (publish_without_checking, "was published as"),
        (give_up_the_election_for_good, "each compiled"),
        (let_the_lease_outlive_its_coordinator, "a lease outlives its coordinator"),
        (split_the_ranks, "are split"),
        (let_a_generation_lose_files, "a generation has lost"),
        (borrow_across_gpus, "for another GPU"),
        (publish_what_was_only_borrowed, "stores a second copy"),
        (wait_for_no_other_key, "each compiled"),
        (share_one_folder_between_variants, "another variant's"),
        (forget_which_variant_a_folder_is_for, "each compiled"),
        (hand_over_only_at_a_pause, "is late among its own program's runs"),
        (wait_out_another_programs_build, "is late among other programs"),
        (let_why_choose_for_itself, "`why` named"),
    ],
)
def test_a_fault_that_is_put_back_is_found(monkeypatch, put_back, violation):
    put_back(monkeypatch)

    def violations():
        first = FIRST_SEEDS.get(put_back, 0)
        for seed in range(first, first + 2000):
            try:
                Fleet(seed).simulate()
            except Violation as found:
                yield str(found)

    assert any(violation in each for each in violations())
