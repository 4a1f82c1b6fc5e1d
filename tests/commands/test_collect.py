import json
import os
import subprocess
import time

import pytest

from cluster import WARMSTART
from warmstart import Cache
from warmstart.cli.units import parse_age, parse_size
from warmstart.store.aws import abort_old_uploads
from warmstart.workspace.eviction import MOST_IDLE

DAY = 86_400
STATS = "warmstart-stats-0"  # on the lab's hosts, whoever runs the tests is root


def age(days, *paths):
    for path in paths:
        os.utime(path, (time.time() - days * DAY,) * 2)


def files(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def build(cluster, toy):
    """Publishes a snapshot that was made some days ago, and returns its path."""

    def run(days):
        key = toy(f"--key=days={days}").finish().report["key"]
        [path] = [each for each in cluster.snapshots() if each.parent.name == key]
        age(days, path)
        return path

    return run


def test_the_least_recently_used_go_first_and_pinned_ones_never(cluster, ask, build, toy):
    pinned, used, old, new = map(build, (40, 35, 31, 1))
    ask("pin", pinned.name)
    toy("--key=days=35").finish()
    before = files(cluster.store)

    assert len(ask("gc", "--max-size=0", "--dry-run")["removed"]) == 3
    assert files(cluster.store) == before
    assert [each["name"] for each in ask("gc", "--older-than=30d")["removed"]] == [
        str(old.relative_to(cluster.store))
    ]
    ask("gc", f"--max-size={pinned.stat().st_size + used.stat().st_size} B")
    assert (set(cluster.snapshots()), new.parent.exists()) == ({pinned, used}, False)

    assert "is pinned" in cluster.start([WARMSTART, "rm", pinned.name]).finish(125).err
    ask("unpin", pinned.name), ask("rm", pinned.name)
    assert cluster.snapshots() == [used]


def test_a_pinned_generation_outlives_its_successor_until_it_is_unpinned(cluster, ask, toy):
    toy().finish()
    [first] = cluster.snapshots()
    ask("pin", first.name)
    toy(KERNELS="main later").finish()
    assert (ask("gc")["removed"], first.exists()) == ([], True)

    ask("unpin", first.name)

    assert [each["reason"] for each in ask("gc")["removed"]] == ["superseded"]
    assert toy(KERNELS="main later").result["compiled"] == []


def test_leftovers_and_entries_go_and_what_is_not_ours_stays(cluster, ask, build):
    snapshot = build(0)
    with Cache("c", cluster.store, work_dir=cluster.shared / "near") as cache:
        cache["key"] = 1
    ours = [*files(cluster.store / "v1/leases"), *files(cluster.store / "v1/entries")]
    ours.append(snapshot.with_name(f".draft-{'a' * 16}"))
    kept = [snapshot.with_name("notes.txt"), cluster.store / "README", cluster.store / "v1/pins/x"]
    kept += [cluster.store / "v2/snapshots" / snapshot.parent.name / snapshot.name]
    kept += [*files(cluster.store / "v1/index"), *files(cluster.store / "v1/stats")]
    in_progress = snapshot.with_name(f".draft-{'b' * 16}")
    for path in [*ours, *kept, in_progress]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    age(9, *ours, *kept)

    removed = ask("gc", "--older-than", "1 week")["removed"]

    assert sorted(each["reason"] for each in removed) == [
        "abandoned upload",
        "dead lease",
        "unused",
    ]
    assert files(cluster.store) == {snapshot, in_progress, *kept}


def test_an_abandoned_upload_to_s3_is_aborted(cluster, s3, bucket, toy, monkeypatch):

    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    for key in ("cache/v1/snapshots/a/b", "theirs/big"):
        s3.client.create_multipart_upload(Bucket=bucket, Key=key)
    toy().finish()
    job = cluster.start([WARMSTART, "gc", "--max-size=0"]).finish()
    assert job.err.startswith("warmstart: removed 1 item")

    aborted = abort_old_uploads(f"s3://{bucket}/cache", time.time() + 60, dry_run=False)

    assert list(aborted) == ["v1/snapshots/a/b"]
    assert [e["Key"] for e in s3.client.list_multipart_uploads(Bucket=bucket)["Uploads"]] == [
        "theirs/big"
    ]


def test_idle_workspaces_go_and_those_in_use_stay(cluster, ask, toy, go):
    host = cluster.host()
    toy("--key=a=idle", on=host).finish()
    busy = toy(on=host, HOLD_END=go).says("published")
    (host.path(host.work_dir) / "warmstart-notes").mkdir()

    ask("gc", "--older-than=0", on=host)

    go.touch()
    names = {path.name for path in host.path(host.work_dir).iterdir()}
    assert names - {STATS} == {"warmstart-notes", f"warmstart-{busy.finish().report['key']}"}


def test_a_hosts_copies_of_entries_go_once_they_are_unused(cluster):
    def gc(*options):  # not on a host of the lab, where it could be another user than the cache's
        argv = [WARMSTART, "gc", "--json", f"--work-dir={work_dir}", *options]
        return json.loads(subprocess.check_output(argv, env=cluster.env))

    work_dir = cluster.shared / "work"
    with Cache("grammars", work_dir=work_dir, store=cluster.store, local=True) as cache:
        cache["old"] = "value"
        (stray := next(iter(files(work_dir))).with_name("a user's folder")).mkdir()
        age(9, stray, *files(work_dir))
        cache["new"] = "value"

        assert not gc()["removed"]
        assert len(gc("--older-than=7d", "--dry-run")["removed"]) == 1
        assert len(gc("--older-than=7d")["removed"]) == 1

        assert (cache.get("old"), cache.get("new")) == (None, "value")
        cache["old"] = "again"
        assert cache["old"] == "again"


def test_no_age_takes_a_workspace_that_may_hold_edits(cluster, ask, toy):
    host = cluster.host()
    workspace = toy("--plain", on=host).finish().report["workspace"]

    ask("gc", "--older-than=0", on=host)

    assert host.path(workspace).exists()


def test_idle_workspaces_are_bounded_without_gc(cluster, toy):
    host = cluster.host()
    toy().finish()
    pulled = toy(subcommand="pull", on=host).finish().report["workspace"]

    for number in range(MOST_IDLE + 3):
        toy("--read-only", f"--key=n={number}", on=host).finish()

    assert len({*os.listdir(host.path(host.work_dir))} - {STATS}) == MOST_IDLE + 2
    assert host.path(pulled).exists()


def test_gc_beside_sixteen_runs_causes_misses_at_worst(cluster, ask, build, toy):
    pinned = build(40)
    ask("pin", pinned.name)
    hosts = [cluster.host() for _ in range(2)]
    loop = 'while "$@" --max-size=0 --older-than=0; do :; done; echo failed'
    collectors = [cluster.start(["sh", "-c", loop, "sh", WARMSTART, "gc"], on=h) for h in hosts]

    for _ in range(2):
        jobs = [toy(f"--key=n={n % 4}", on=[*hosts, None][n % 3], MARK=n % 4) for n in range(16)]
        for number, job in enumerate(jobs):
            assert job.result["code"] == {"main": f"{number % 4} code"}
            assert "Traceback" not in job.err

    assert [each.process.poll() for each in collectors] == [None, None], collectors[0].err
    assert "over the size" in (text := collectors[0].out + collectors[1].out) or "unused" in text
    assert toy("--key=days=40").result["compiled"] == []


@pytest.mark.parametrize(
    ("text", "count"),
    [("50GB", 50e9), ("50 GiB", 50 * 2**30), (" 1.5t ", 1.5e12), ("500Mi", 500 * 2**20), ("0", 0)],
)
def test_sizes(text, count):
    assert parse_size(text) == count


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30d", 30 * DAY), ("2 Weeks", 14 * DAY), ("1h 30m", 5400), ("1.5h", 5400)],
)
def test_ages(text, seconds):
    assert parse_age(text) == seconds


@pytest.mark.parametrize("text", ["50", "", "-1GB", "1,5GB", "-3d", "5ms", "1e9", "6 months"])
def test_what_could_mean_something_else_is_refused(text):
    for parse in (parse_size, parse_age):
        with pytest.raises(ValueError, match="such as"):
            parse(text)
