"""Releases: what `compile --tag` names, and what `gc` keeps for readers that leave no trace."""

import contextlib
import os
import sys
import threading
import time

import pytest

from cluster import WARMSTART, WORKLOADS
from warmstart.commands.tags import move_tag
from warmstart.snapshot.catalogue import catalogue, in_parallel
from warmstart.snapshot.stored import Snapshots
from warmstart.store import open_store

STRICT = "--error-on-compile", "--read-only", "--no-borrow"


@pytest.fixture
def release(cluster, prepare):
    """Proves the toy with that `--size`, as if so many days ago. Returns its key."""

    def compile(days, *options):
        key = prepare(*options, args=[f"--size={days}"]).finish().report["key"]
        for path in [*cluster.store.glob(f"v1/snapshots/{key}/*"), cluster.store / "v1/used" / key]:
            os.utime(path, (time.time() - days * 86_400,) * 2)
        for mark in cluster.store.glob("v1/used/*"):  # it has borrowed from the others
            if not (cluster.store / "v1/snapshots" / mark.name).exists():
                mark.unlink()
        return key

    return compile


def keys(ask):
    return {each["key"] for each in ask("ls")["snapshots"]}


def tags(ask):
    return {each["key"]: each["tags"] for each in ask("ls")["snapshots"] if each["pinned"]}


def test_no_limit_takes_a_proven_snapshot_from_its_read_only_replicas(cluster, ask, release, toy):
    proven = release(90)
    toy("--key=only=run").finish()

    job = cluster.start([WARMSTART, "gc", "--older-than=30d", "--max-size=0"]).finish()

    assert (keys(ask), "see --keep-last" in job.err) == ({proven}, True)
    assert toy(*STRICT, args=["--size=90"]).result["compiled"] == []


def test_keep_last_leaves_enough_of_each_series_for_a_rollback(ask, release, toy):
    other = release(60, "--key=service=other")
    tagged, _ = release(50, "--tag=v1"), release(40)
    older, previous, current = map(release, (20, 10, 5))

    assert ask("gc", "--keep-last=2", "--older-than=45d")["removed"] == []
    ask("gc", "--keep-last=2", "--older-than=30d")
    assert keys(ask) == {other, tagged, older, previous, current}
    assert "old release" in [each["reason"] for each in ask("gc", "--keep-last=2")["removed"]]
    assert keys(ask) == {other, tagged, previous, current}
    assert toy(*STRICT, args=["--size=10"]).result["compiled"] == []
    ask("gc", "--keep-last=0", "--max-size=0")
    assert keys(ask) == {tagged}


def test_a_tag_moves_within_a_series_and_spans_others(cluster, ask, release):
    first = release(3, "--tag=prod", "--tag=v1")
    second, other = release(2, "--tag=prod"), release(2, "--tag=prod", "--key=kind=b")

    assert tags(ask) == {first: ["v1"], second: ["prod"], other: ["prod"]}
    assert ask("show", "v1")["key"] == first
    assert "any of 2" in cluster.start([WARMSTART, "show", "prod"]).finish(125).err
    assert "is pinned" in cluster.start([WARMSTART, "rm", "v1"]).finish(125).err

    ask("copy", cluster.store, copy := cluster.shared / "copy", "prod")
    copied = ask("ls", f"--store={copy}")["snapshots"]
    assert {each["key"]: each["tags"] for each in copied} == {second: ["prod"], other: ["prod"]}

    ask("pin", second), ask("unpin", "prod"), ask("unpin", first)
    assert tags(ask) == {second: []}


def test_to_lend_is_no_use_of_a_release(cluster, ask, release, toy):
    release(20), (serving := release(10))
    [old] = [each for each in cluster.snapshots() if each.parent.name != serving]
    (cluster.store / "v1/used" / old.name.partition("-")[2]).touch()

    ask("gc", "--keep-last=1")

    assert keys(ask) == {serving}


def test_two_services_are_never_one_series(cluster, ask, release):
    found = [release(3, "--tag=prod", "--service=a"), release(2, "--tag=prod", "--service=b")]
    for service in ("billing", "search"):
        (script := cluster.shared / service / "main.py").parent.mkdir()
        script.write_text(f"# {service}\n{(WORKLOADS / 'toy.py').read_text()}")
        job = cluster.start([WARMSTART, "compile", "--tag=prod", sys.executable, script])
        found.append(job.finish().report["key"])

    ask("gc", "--keep-last=1")

    assert tags(ask) == {key: ["prod"] for key in found}


def test_unlike_scripts_at_one_path_are_two_series_and_an_edit_stays_in_its_own(cluster, ask):
    def release(*names):
        functions = "".join(f"def {name}(): ...\n" for name in names)
        script.write_text(f"import runpy\n{functions}runpy.run_path({toy!r}, run_name='__main__')")
        job = cluster.start([WARMSTART, "compile", "--tag=prod", sys.executable, script])
        return job.finish().report["key"]

    script, toy = cluster.shared / "main.py", str(WORKLOADS / "toy.py")
    release("bill", "refund")
    search, billing = release("crawl", "rank"), release("bill", "refund", "remind")

    ask("gc", "--keep-last=1")

    assert tags(ask) == {search: ["prod"], billing: ["prod"]}


@pytest.mark.parametrize("line", ["MODEL = 'org/{}'", "from email import {}"])
def test_so_are_programs_that_name_other_models_or_modules(cluster, ask, line):
    toy, found = f"exec(open({str(WORKLOADS / 'toy.py')!r}).read())", {}
    for name in ("errors", "utils"):
        command = sys.executable, "-c", f"{line.format(name)}; {toy}"
        job = cluster.start([WARMSTART, "compile", "--tag=prod", *command])
        found[job.finish().report["key"]] = ["prod"]

    ask("gc", "--keep-last=1")

    assert (len(found), tags(ask)) == (2, found)


def test_a_tag_survives_two_jobs_that_move_it_at_once(cluster, ask, release, monkeypatch):
    release(2), release(1)
    store, both, unpin = open_store(str(cluster.store)), threading.Barrier(2), Snapshots.unpin
    pin = Snapshots.pin

    def meet():
        with contextlib.suppress(threading.BrokenBarrierError):
            both.wait(1)

    monkeypatch.setattr(Snapshots, "pin", lambda *args: (pin(*args), meet()))
    monkeypatch.setattr(Snapshots, "unpin", lambda *args: (meet(), unpin(*args), meet()))

    def move(each):
        move_tag(Snapshots(store, each.key), each.snapshot, "prod")

    in_parallel(move, catalogue(store))

    assert [*tags(ask).values()] == [["prod"]]


def test_a_tagged_generation_outlives_its_successor(cluster, ask, prepare):
    prepare("--tag=v1").finish()
    prepare(KERNELS="main later").finish()

    assert (ask("gc")["removed"], len(cluster.snapshots())) == ([], 2)
    assert ask("verify", "v1")[0]["status"] == "ok"


@pytest.mark.parametrize("tag", ["", "../up", "a b", ".hidden", "é", "x" * 129])
def test_a_bad_tag_is_refused_before_anything_is_built(cluster, prepare, tag):
    assert "must be up to 128 letters" in prepare(f"--tag={tag}").finish(125).err
    assert not cluster.store.exists()


def test_ls_shows_what_tells_its_rows_apart(cluster, release):
    release(1, "--tag=v1"), release(2)

    header, *rows = cluster.start([WARMSTART, "ls"]).finish().out.splitlines()

    assert header.split("\t")[-2:] == ["TAGS", "DIFFERS"]
    assert {tuple(row.split("\t")[-2:]) for row in rows} == {("v1", "--size 1"), ("", "--size 2")}
