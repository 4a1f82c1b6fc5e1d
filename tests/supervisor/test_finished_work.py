"""A compile that was finished is kept, whatever becomes of the command afterwards."""

import contextlib
import math
import sys
from pathlib import Path

import pytest

from cluster import WORKLOADS, until
from warmstart.identity.key import Key
from warmstart.probe import writes
from warmstart.workspace import leftovers
from warmstart.workspace.directory import Workspace
from warmstart.workspace.disk import Disk
from warmstart.workspace.ledger import Ledger
from warmstart.workspace.record import Work

TOY = f"{sys.executable} {WORKLOADS}/toy.py"


@pytest.fixture(autouse=True)
def hashed(cluster):
    cluster.env["TOY_HASHED"] = "1"


def with_an_interruption(signal):
    """Three Pythons, of which the second gets that signal amid its compile if $HOLD is set."""
    return f"""
        TOY_KERNELS=before {TOY}
        sleep 0.1
        if [ "$HOLD" ]; then
            (TOY_KERNELS=cut TOY_HOLD=never exec {sys.executable} -c "$SIGNALS" {signal}) >&2
        fi
        TOY_KERNELS="before after $MORE" {TOY}
    """


SIGNALS = f"""
import os, runpy, sys, time
number = int(sys.argv.pop())
time.sleep = lambda _: os.kill(os.getpid(), number)
runpy.run_path("{WORKLOADS}/toy.py")
"""


@pytest.mark.parametrize("signal", [2, 9], ids=["Ctrl-C", "a kill"])
def test_an_interrupted_compile_costs_only_itself(cluster, signal):
    script, host = with_an_interruption(signal), cluster.host()
    cluster.env["SIGNALS"] = SIGNALS
    cluster.run("sh", "-c", script, on=host, env={"HOLD": "1"}).finish()

    for on in (host, cluster.host()):
        result = cluster.run("--read-only", "sh", "-c", script, on=on, env={"MORE": "cut"}).result
        assert result["compiled"] == ["cut"]
        assert {*result["code"].values()} == {"plain code"}


def test_half_of_a_file_that_was_once_borrowed_is_not_published(cluster):
    cluster.env["SIGNALS"], host = SIGNALS, cluster.host()
    script = with_an_interruption(9)
    cluster.run("sh", "-c", f"TOY_KERNELS='before after cut' {TOY}").finish()
    borrower = cluster.run("sh", "-c", script, on=host, env={"MORE": "cut"})
    assert borrower.result["compiled"] == []
    for snapshot in cluster.snapshots():
        snapshot.unlink()

    cluster.run("--no-borrow", "sh", "-c", script, on=host, env={"HOLD": "1"}).finish()

    result = cluster.run("sh", "-c", script, env={"MORE": "cut"}).result
    assert {*result["code"].values()} == {"plain code"}


def test_a_killed_runs_host_keeps_all_but_its_last_moments(cluster, go):
    script = f'TOY_KERNELS=early {TOY}; TOY_KERNELS=late TOY_HOLD="$GO" {TOY}'
    host = cluster.host()
    job = cluster.run("sh", "-c", script, on=host, env={"GO": str(go)}).says("holding")
    [beat] = host.path(host.work_dir).glob("*/runs/*/heartbeat")
    [early] = host.path(host.work_dir).glob("*/cache/*/toy/early*")
    until(lambda: beat.stat().st_mtime > early.stat().st_ctime + 3)
    job.process.kill()
    job.process.wait()

    again = cluster.run("sh", "-c", script, on=host, env={"GO": "/"}).finish()

    assert [each["what"] for each in again.report["compiles"]] == ["kernel late"]


@pytest.mark.parametrize(("second", "compiled"), [("1", "[]"), ("2", '["main"]')])
def test_a_daemon_finds_what_it_compiled_after_its_run(cluster, go, second, compiled):
    out, host = cluster.shared / "out", cluster.host()
    script = f"(until [ -e {go} ]; do sleep 0.1; done; TRITON_X=$X {TOY} >{out}.new; "
    script += f"mv {out}.new {out}) >&- 2>&- &"

    def start(variant):
        go.unlink(missing_ok=True), out.unlink(missing_ok=True)
        job = cluster.run("sh", "-c", script, on=host, env={"X": variant}).finish()
        go.touch()
        until(out.exists)
        until(lambda: not Disk(Path(job.report["workspace"])).has_daemon())
        return out.read_text()

    start("1")

    assert f'"compiled": {compiled}' in start(second)


def test_pruning_takes_nothing_from_a_host(cluster, toy):
    pruning, other = cluster.host(), cluster.host()
    for host in (pruning, other):
        toy(on=host, KERNELS="a b c").finish()
    [old] = cluster.snapshots()
    assert toy(on=pruning, KERNELS="d").finish().report["published"][-1]["files"] == 1
    old.unlink()

    for host in (pruning, other):
        assert toy(on=host, KERNELS="a b c d").result["compiled"] == []


@pytest.mark.parametrize(
    ("path", "is_kept"),
    [
        (f"triton/{'A2' * 26}/add.cubin", True),
        (f"inductor/triton/0/{'A2' * 26}/__grp__add.json", True),
        (f"inductor/fxgraph/ab/fab{'c' * 49}/{'d' * 51}", True),
        (f"jax/{'0' * 64}-cache", True),
        (f"inductor/ab/cab{'c' * 49}.main.so", False),
        (f"flashinfer/{'0' * 64}/kernel.o", False),
    ],
)
def test_beside_a_killed_worker_only_what_is_written_in_place_is_in_doubt(tmp_path, path, is_kept):
    workspace = Workspace.open(tmp_path, Key.of({}), frozenset())
    (file := workspace.cache / path).parent.mkdir(parents=True)
    file.write_text("code")

    doubted = leftovers.cut_short(workspace, {path}, [(0.0, math.inf)])

    workspace.close()
    assert doubted == (set() if is_kept else {path})


def test_a_hosts_own_file_that_was_being_written_anew_is_not_kept(tmp_path):
    ledger = Ledger(workspace := Workspace.open(tmp_path, Key.of({}), frozenset()))
    (file := workspace.cache / f"flashinfer/{'0' * 64}/kernel.o").parent.mkdir(parents=True)
    file.write_text("whole code")
    private = Work(is_shareable=lambda _: False)
    ledger.seal(private, lambda *_: True)

    with contextlib.suppress(KeyboardInterrupt), writes.recorded(str(workspace.path)):
        file.write_text("half")
        raise KeyboardInterrupt
    ledger.seal(private, lambda *_: True)
    ledger.roll_back()

    workspace.close()
    assert not file.exists()
