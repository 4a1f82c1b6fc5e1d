"""Stores that released commits wrote, with `lab/make-old-store`. Never regenerate them."""

import shutil
import sys
import time

import pytest

from cluster import ROOT, WARMSTART, WORKLOADS
from warmstart import Cache

# By commit, its tags.
RELEASES = {"94d9aa7": [], "784c52e": ["prod"]}


@pytest.fixture(params=RELEASES)
def commit(request, cluster):
    shutil.copytree(ROOT / f"tests/fixtures/store-{request.param}", cluster.store)
    return request.param


def test_it_opens_whole(cluster, ask, commit):
    listed = ask("ls")["snapshots"]
    [proof] = [each for each in listed if each["proven"]]
    trust = f"--trust={cluster.store}/key.pub"

    assert (len(listed), proof["tags"]) == (3, RELEASES[commit])
    assert sum(each["pinned"] for each in listed) == 1 + len(proof["tags"])
    assert [ask("show", each["id"])["key"] for each in listed] == [each["key"] for each in listed]
    assert [each["status"] for each in ask("verify")] == ["ok"] * 3
    assert [each["status"] for each in ask("verify", trust, proof["key"])] == ["ok"]
    cluster.start([WARMSTART, "decode", proof["id"], "-o", cluster.shared / "code"]).finish()
    assert [file.read_text() for file in cluster.shared.glob("code/*.ptx")] == ["plain code"]

    ask("copy", cluster.store, copy := cluster.shared / "copy")
    assert {each["id"] for each in ask("ls", f"--store={copy}")["snapshots"]} == {
        each["id"] for each in listed
    }
    cache = Cache(
        "fixture", cluster.store, work_dir=cluster.shared, trust=cluster.store / "key.pub"
    )
    assert cache["k"] == 1


def test_its_counts_are_read_and_outlast_gc(cluster, ask, commit):
    """The first release kept none. They are moved to today, as `stats` looks back 90 days."""
    for day in cluster.store.glob("v1/stats/*"):
        day.rename(day.with_name(time.strftime("%Y-%m-%d", time.gmtime())))
    before = ask("stats")["total"]

    ask("gc")

    assert (before["starts"], before["builds"]) == ((2, 1) if RELEASES[commit] else (0, 0))
    assert ask("stats")["total"] == before


def test_gc_spares_its_proofs_and_pins(ask, commit):
    kept = {each["id"] for each in ask("ls")["snapshots"] if each["proven"] or each["pinned"]}

    ask("gc", "--max-size=0")

    assert {each["id"] for each in ask("ls")["snapshots"]} == kept
    assert len(kept) == 2


def test_its_code_is_a_miss_until_compile_is_run_again(cluster, commit):
    command = "--", sys.executable, WORKLOADS / "toy.py", "--size", "1"

    assert "make one with" in cluster.run("--error-on-compile", *command).finish(123).err
    cluster.start([WARMSTART, "compile", *command]).finish()

    assert cluster.run("--error-on-compile", *command).result["compiled"] == []
