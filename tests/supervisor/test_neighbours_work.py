"""A run may seal its neighbour's files. It shares none that the neighbour would have kept."""

import contextlib
import errno
import fcntl
import os
import subprocess
import sys
import time
from unittest import mock

import pytest

from cluster import WORKLOADS, until
from warmstart.identity.key import Key
from warmstart.probe import writes
from warmstart.probe.writes import PRIVATE
from warmstart.workspace.directory import ACTIVE, UNSEALED, Workspace
from warmstart.workspace.ledger import Ledger, Outcome
from warmstart.workspace.privacy import flag_secrets
from warmstart.workspace.record import Work

SECRETS = {"hunter2-hunter2": "DB_PASSWORD"}
COMPILED = Work(compiles=frozenset({"compile"}), has_compiled=True)
KEPT_HERE = Work(is_shareable=lambda _: False)


@pytest.fixture
def runs(tmp_path):
    ledgers = [Ledger(Workspace.open(tmp_path, Key.of({}), frozenset())) for _ in range(2)]
    yield ledgers
    for ledger in ledgers:
        ledger.workspace.close()


def path_of(name):
    return f"flashinfer/{name * 64}/kernel.o"


def write(run, name, text="code"):
    time.sleep(0.02)  # files are stamped by a coarse clock
    (file := run.workspace.cache / path_of(name)).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def compile(run, name, text="code"):
    run.workspace.flag(UNSEALED)
    write(run, name, text)


def seal(run, work=COMPILED):
    return run.seal(work, lambda *_: True)


def shared(run):
    return {path.split("/")[1][0] for path in run.read().files}


def leave(run, secrets=None):
    run.leave(secrets or {})
    run.workspace.close()


def test_a_private_runs_files_are_withheld_at_each_seal(runs):
    private, other = runs
    private.workspace.flag(PRIVATE)
    compile(private, "a")
    seal(other)

    write(private, "b")
    seal(other)

    assert other.read().unshared == {path_of("a"), path_of("b")}
    assert shared(other) == set()


def test_a_private_run_that_leaves_costs_its_neighbour_no_finished_work(runs):
    private, other = runs
    private.workspace.flag(PRIVATE)
    compile(private, "a")
    compile(other, "b")
    leave(private)
    os.utime(other.workspace.path / PRIVATE, (1, 1))  # a while ago

    assert seal(other) is Outcome.DONE
    assert other.read().unshared == {path_of("a"), path_of("b")}

    compile(other, "c")
    seal(other)
    assert shared(other) == {"c"}


def test_a_private_run_that_has_sealed_its_files_leaves_others_free_to_share(runs):
    private, other = runs
    private.workspace.flag(PRIVATE)
    compile(private, "a")
    seal(private, KEPT_HERE)
    leave(private)

    compile(other, "b")
    seal(other)

    assert shared(other) == {"b"}


def test_a_killed_private_runs_files_are_withheld(runs):
    private, other = runs
    private.workspace.flag(PRIVATE)
    write(private, "a")
    private.workspace.close()

    other.roll_back()
    seal(other)

    assert shared(other) == set()


def test_a_run_is_still_private_after_a_cleaner(runs):
    private, other = runs
    private.workspace.flag(PRIVATE)
    private.workspace.disk.remove("")
    for run in runs:
        assert run.workspace.enter()

    write(private, "a")
    seal(other)

    assert shared(other) == set()


@pytest.mark.parametrize(("text", "expected"), [("code", {"a"}), (*SECRETS, set())])
def test_files_are_searched_for_the_secrets_of_a_run_that_leaves(runs, text, expected):
    leaving, other = runs
    compile(leaving, "a", text)
    leave(leaving, SECRETS)

    seal(other)

    assert shared(other) == expected


@pytest.mark.parametrize(("known", "expected"), [(SECRETS, {"a"}), ({"other": "TOKEN"}, set())])
def test_a_run_shares_a_neighbours_files_only_if_it_knows_its_secrets(runs, known, expected):
    first, second = runs
    flag_secrets(first.workspace, SECRETS)
    compile(first, "a")

    assert seal(second, Work(secrets=known)) is Outcome.DONE

    assert shared(second) == expected


def test_a_rewrite_that_was_cut_short_is_lost_though_a_neighbour_is_compiling(runs):
    sealing, other = runs
    compile(sealing, "a")
    seal(sealing)
    with contextlib.suppress(KeyboardInterrupt), writes.recorded(str(other.workspace.path)):
        write(other, "a", "half")
        raise KeyboardInterrupt
    other.workspace.flag(ACTIVE)

    seal(sealing)

    assert sealing.read().lost == {path_of("a")}


def test_a_shared_file_that_a_private_run_rewrites_leaves_the_build(runs):
    private, other = runs
    compile(other, "a")
    compile(other, "b")
    seal(other)

    compile(private, "a", "data")
    seal(private, KEPT_HERE)

    assert shared(other) == {"b"}


@pytest.mark.parametrize("written", ["a", "b"], ids=["rewritten", "new"])
def test_what_a_private_borrower_writes_is_not_adopted_later(runs, written):
    private, other = runs
    write(other, "a")
    seal(other, KEPT_HERE)
    other.amend(borrowed={path_of("a")})
    write(private, written, "data")
    seal(private, KEPT_HERE)

    seal(other, Work(adopts=True))

    assert shared(other) == {"a"} - {written}


@pytest.mark.parametrize("name", ["kernel.o", "kernel.so"], ids=["its only file", "one of two"])
def test_an_artifact_that_a_process_with_no_probe_is_writing_is_not_shared(runs, name):
    sealing, other = runs
    write(other, "a")
    compile(sealing, "b")
    half = (other.workspace.cache / path_of("a")).with_name(name)

    with subprocess.Popen(["tee", half], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as copy:
        os.write(copy.stdin.fileno(), b"half")
        until(lambda: half.exists() and half.read_text() == "half")
        assert seal(sealing) is Outcome.DONE

    assert shared(sealing) == {"b"}
    assert half.read_text() == "half"


def test_a_file_that_is_only_being_read_is_shared(runs):
    sealing, _ = runs
    compile(sealing, "a")

    with (sealing.workspace.cache / path_of("a")).open():
        seal(sealing)

    assert shared(sealing) == {"a"}


def test_a_disk_that_grants_no_lease_costs_no_files(runs, monkeypatch):
    sealing, _ = runs
    compile(sealing, "a")
    monkeypatch.setattr(fcntl, "fcntl", mock.Mock(side_effect=OSError(errno.EAGAIN, "")))

    seal(sealing)

    assert shared(sealing) == {"a"}


MAIN = f"""import os, runpy, time
from _warmstart_probe import catalogue, messages, supervisor
if os.environ.get("DATA"):
    catalogue.confine()
    supervisor.tell(messages.DataInCode("f has a tensor in its graph"))
if go := os.environ.get("AS_DAEMON_AFTER"):
    if os.fork():
        os._exit(0)
    os.dup2(os.open(go + ".out", os.O_CREAT | os.O_WRONLY), 1), os.dup2(1, 2)
    while not os.path.exists(go):
        time.sleep(0.05)
runpy.run_path("{WORKLOADS}/toy.py", run_name="__main__")
"""


@pytest.fixture
def main(cluster):
    (script := cluster.shared / "main.py").write_text(MAIN)
    cluster.env["TOY_HASHED"] = "1"
    return lambda *flags, on=None, **env: cluster.run(
        *flags, sys.executable, script, on=on, env={n: str(value) for n, value in env.items()}
    )


def test_a_daemons_code_is_not_published_by_a_neighbour(cluster, main, go):
    host, wake = cluster.host(), cluster.shared / "wake"
    neighbour = main(on=host, TOY_KERNELS="b", TOY_HOLD_START=go).says("holding")
    main(on=host, TOY_KERNELS="a", AS_DAEMON_AFTER=wake).finish()
    wake.touch()
    until(lambda: "compiled" in wake.with_suffix(".out").read_text())
    go.touch()
    neighbour.finish()

    assert main(TOY_KERNELS="a").result["compiled"] == ["a"]


@pytest.mark.parametrize("is_restored", [False, True], ids=["its host", "another host"])
def test_data_that_was_let_into_one_store_is_not_passed_on_to_another(cluster, main, is_restored):
    host, private = cluster.host(), cluster.shared / "private"
    main("--share-data", on=host, WARMSTART_STORE=private, DATA=1).finish()
    if is_restored:
        host = cluster.host()
        assert main(on=host, WARMSTART_STORE=private).result["compiled"] == []

    job = main(on=host, TOY_KERNELS="b").finish()

    assert "give --share-data" in job.err
    assert not cluster.snapshots()


def test_what_a_run_compiles_after_its_neighbours_kill_is_shared(runs):
    killed, other = runs
    compile(killed, "a")
    killed.workspace.close()

    other.clear_up_after_kill()
    compile(other, "b")

    assert seal(other) is Outcome.DONE
    assert shared(other) == {"b"}
