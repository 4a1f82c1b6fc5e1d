"""Whatever happened to one run or to the store, the next run is right."""

import itertools
import os
import shutil
import signal
import sys
import time

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cluster import WARMSTART, WORKLOADS, Cluster, until

RIGHT = {"a": "plain code", "b": "plain code"}


def start(cluster, fault="", *, prefix=(), on=None, **env):
    argv = [sys.executable, WORKLOADS / "faulty.py", "run", sys.executable, WORKLOADS / "toy.py"]
    env = {"FAULT": fault, "TOY_KERNELS": "a b", "WARMSTART_NO_BYTECODE": "1", **env}
    return cluster.start([*prefix, *argv], on=on, env=env)


def is_right(job):
    return job.result["code"] == RIGHT


def is_healthy(cluster):
    """A fresh host starts warm, and no bad snapshot is left."""
    warm = start(cluster).result == {"compiled": [], "code": RIGHT}
    return warm and cluster.start([WARMSTART, "verify"]).process.wait() == 0


@pytest.mark.timeout(900)
@pytest.mark.parametrize("doing", ["publish", "restore"])
# Each takes every third step, so that the workers can share it.
@pytest.mark.parametrize("first", [1, *(pytest.param(n, marks=pytest.mark.long) for n in (2, 3))])
def test_a_kill_at_every_step(doing, first):
    for step in itertools.count(first, 3):
        with Cluster() as cluster:
            if doing == "restore":
                start(cluster).finish()
            host = cluster.host()
            if start(cluster, f"kill:{step}", on=host).process.wait() != -signal.SIGKILL:
                break
            assert is_right(start(cluster, on=host)), step
            assert start(cluster).result == {"compiled": [], "code": RIGHT}, step
    assert step > 15


def flip(path, at):
    content = bytearray(path.read_bytes())
    if content:
        content[at % len(content)] ^= 1 << at % 8
    path.write_bytes(content)


def inflict(cluster, host, fault, number):
    if fault in ("flip", "truncate"):
        start(cluster).finish()
        for path in cluster.snapshots():
            if fault == "flip":
                flip(path, number * 17)
            else:
                os.truncate(path, number * 17 % path.stat().st_size)
    elif fault == "kill":
        start(cluster, f"kill:{number}", on=host).process.wait()
    elif fault == "pause":
        job = start(cluster, f"pause:{number}", on=host)
        process = psutil.Process(job.process.pid)
        until(lambda: process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
        assert is_right(start(cluster))
        job.process.send_signal(signal.SIGCONT)
        assert is_right(job)
    elif fault == "lose":
        assert is_right(start(cluster, f"lose:{number % 5 + 1}", on=host))
    elif fault == "clock":
        for path in cluster.store.rglob("*"):
            os.utime(path, (path.stat().st_mtime + 3600 * (number % 2 * 2 - 1),) * 2)
    elif fault == "full":
        cluster.store.mkdir(exist_ok=True)
        assert is_right(start(cluster, on=cluster.host(setup=full(cluster.store, number))))


def full(folder, number):
    limit = "size=4k" if number % 2 else f"nr_inodes={number % 8 + 2}"
    return f"mount -t tmpfs -o {limit},mode=755 tmpfs {folder}"


FAULTS = st.sampled_from(["kill", "pause", "lose", "flip", "truncate", "clock", "full"])


@pytest.mark.timeout(900)
@settings(max_examples=10)
@given(st.lists(st.tuples(FAULTS, st.integers(1, 45), st.booleans()), min_size=3, max_size=3))
def test_any_series_of_faults(series):
    with Cluster() as cluster:
        for fault, number, same_host in series:
            host = cluster.host()
            inflict(cluster, host, fault, number)
            if same_host:
                assert is_right(start(cluster, on=host))
        assert is_right(start(cluster))
        assert is_healthy(cluster)


@pytest.mark.parametrize("fault", ["flip", "truncate"])
def test_a_damaged_snapshot_gets_replaced(cluster, fault):
    inflict(cluster, None, fault, 30)
    assert "passing over snapshot" in start(cluster).finish().err
    assert is_healthy(cluster)


@pytest.mark.parametrize("write", range(1, 5))
def test_a_lost_reply_costs_no_second_build(cluster, write):
    assert start(cluster, f"lose:{write}").finish().report["warnings"] == []
    assert len(cluster.snapshots()) == 1
    assert is_healthy(cluster)


@pytest.mark.parametrize("limit", [1, 2], ids=["space", "inodes"])
def test_a_full_store_costs_one_line(cluster, limit):
    cluster.store.mkdir()
    job = start(cluster, on=cluster.host(setup=full(cluster.store, limit)))

    assert is_right(job)
    [warning] = job.report["warnings"]
    assert "no space left on device" in warning


def test_a_full_work_directory_is_named(cluster):
    script = '[ $BUILD ] || exec sleep 60; mkdir "$CUDA_CACHE_PATH"'
    script += '; head -c 2M /dev/zero > "$CUDA_CACHE_PATH/index"'
    cluster.run("sh", "-c", script, env={"BUILD": "1"}).finish()
    host = cluster.host(setup='mount -t tmpfs -o size=1m tmpfs "$0/work"')

    cluster.run("sh", "-c", script, on=host).says("no room for 2.1 MB")


@pytest.mark.parametrize("offset", [3600, -3600])
def test_clocks_an_hour_apart_make_one_build(cluster, go, root, offset):
    """The builder's wall clock, the store's times and the waiter's monotonic clock all differ."""
    start(cluster, f"clock:{offset}", TOY_HOLD=str(go)).says("holding")
    ahead = ["unshare", "--time", "--monotonic=3600", "--fork", WARMSTART, "run"]
    argv = [*ahead, sys.executable, WORKLOADS / "toy.py"]
    waiter = cluster.start(argv, env={"TOY_KERNELS": "a b"}).says("waiting for")
    [lease] = cluster.store.glob("v1/leases/*/1")
    seen = set()

    def renewed():
        seen.add(lease.read_text())
        os.utime(lease, (time.time() + offset,) * 2)
        return len(seen) > 20

    until(renewed)
    go.touch()

    assert waiter.result["compiled"] == []


def test_a_workspace_removed_in_mid_run_does_not_change_the_commands_status(cluster, toy, go):
    host = cluster.host()
    job = toy(on=host, HOLD_START=go).says("holding")

    [workspace] = host.path(host.work_dir).iterdir()
    shutil.rmtree(workspace)
    go.touch()

    assert job.result["compiled"] == ["main"]
    assert "Traceback" not in job.err


def test_two_kinds_of_hardware_write_at_once_and_each_gets_its_own_code(cluster, toy):
    def on(model):
        (cluster.shared / model).write_text(f"model name\t: {model}\n")
        return cluster.host(setup=f"mount --bind {cluster.shared / model} /proc/cpuinfo")

    models = ["Xeon", "EPYC"]
    cluster.env["WARMSTART_NO_BORROW"] = "1"  # the toy's kernels would suit both
    jobs = [toy(on=on(model), MARK=model, SECONDS=1) for model in models * 2]

    assert sum(len(job.result["compiled"]) for job in jobs) == 2
    for model in models:
        assert toy(on=on(model)).result == {"compiled": [], "code": {"main": f"{model} code"}}
