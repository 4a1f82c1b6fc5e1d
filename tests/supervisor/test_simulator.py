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
from warmstart.store import lease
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


@pytest.mark.parametrize("seed", [15998, 18370])
def test_a_waiter_that_misses_behind_an_idle_builder_takes_the_lease(seed):
    trace = simulate(f"--first={seed}", "--seeds=1", "--trace").stdout
    assert "Claim.IDLE" in trace
    assert trace.splitlines()[-1].startswith("0 failed")


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(57775, id="a compile that a neighbour seals"),
        pytest.param(71173, id="a run that arrives amid a compile, behind a cleaner"),
        pytest.param(12943, id="a cleaner takes the turn of a run that waits for another key"),
        pytest.param(3560, id="a run that would borrow while a server beside it compiles"),
    ],
)
def test_a_rare_order_of_events_keeps_the_invariants(seed):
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
    patch.setattr(fit, "_needed", lambda *_: {})


def publish_what_was_only_borrowed(patch):
    original = record.note_seal

    def note_seal(contents, files, work, **more):
        return original(contents, files, replace(work, adopts=True), **more)

    patch.setattr(record, "note_seal", note_seal)


def wait_for_no_other_key(patch):
    patch.setattr(lease.Lease, "lasts", lambda *_: False)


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
    ],
)
def test_a_fault_that_is_put_back_is_found(monkeypatch, put_back, violation):
    put_back(monkeypatch)

    def violations():
        for seed in range(2000):
            try:
                Fleet(seed).simulate()
            except Violation as found:
                yield str(found)

    assert any(violation in each for each in violations())
