"""Buckets that are mounted by real FUSE daemons, and a real OpenSSH server."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import mounts
import servers
from cluster import WARMSTART, WORKLOADS
from warmstart.store import open_store
from warmstart.store.lease import Claim, Lease

FUSE = pytest.mark.needs("s3fs", "rclone", "fusermount3")


@pytest.fixture(autouse=True)
def no_bytecode(cluster):
    cluster.env["WARMSTART_NO_BYTECODE"] = "1"


@FUSE
@pytest.mark.parametrize("daemon", ["rclone", "s3fs"])
def test_compile_works_on_a_mounted_bucket_and_doctor_warns(cluster, root, s3, examine, daemon):
    bucket = s3.bucket()

    found = examine(lambda: mounts.mounting(cluster, daemon, s3.endpoint, bucket))

    assert found.pop("mode", "warning") == "warning"
    assert found == {"exclusive create": "warning"}


@FUSE
def test_three_hosts_on_s3fs_compile_once(cluster, root, s3, toy, go):
    bucket = s3.bucket()
    hosts = [mounts.mounting(cluster, "s3fs", s3.endpoint, bucket) for _ in range(3)]
    jobs = [toy(on=host, HOLD_START=go, SECONDS=3) for host in hosts]
    for job in jobs:
        job.says("holding")

    go.touch()

    assert sorted(job.result["compiled"] for job in jobs) == [[], [], ["main"]]


@FUSE
def test_a_hung_mount_holds_neither_the_exit_nor_the_streams(cluster, root, framework):
    framework("minio")
    with servers.minio() as server:
        host = mounts.mounting(cluster, "s3fs", server.endpoint, server.bucket())
        (link := cluster.shared / "link").symlink_to(cluster.env["WARMSTART_STORE"])
        server.process.send_signal(signal.SIGSTOP)
        argv = ["--store", link, sys.executable, WORKLOADS / "toy.py"]
        options = {"on": host, "env": {"TOY_STATUS": "7"}, "stderr": subprocess.PIPE}

        run, build = (
            cluster.start([WARMSTART, name, *argv], **options).process
            for name in ("run", "compile")
        )

        for process, status in ((run, 7), (build, 125)):
            assert b"no answer from" in process.communicate(timeout=120)[1]
            assert process.returncode == status


@pytest.fixture
def sftp(cluster, framework, monkeypatch):
    framework("openssh")
    with mounts.sftp(home := cluster.shared / "home") as url:
        cluster.env |= {"HOME": str(home), "WARMSTART_STORE": url}
        monkeypatch.setenv("HOME", str(home))
        monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
        yield url


def test_of_many_claims_over_sftp_one_wins(sftp):
    leases = [Lease(open_store(sftp), "key", str(number)) for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        claims = list(pool.map(Lease.claim, leases))

    assert sorted(each.name for each in claims) == ["BUSY"] * 5 + ["WON"]
    leases[claims.index(Claim.WON)].release()
    assert leases[0].claim() is Claim.WON


def test_doctor_and_compile_over_sftp(sftp, examine):
    assert examine() == {}


@pytest.mark.parametrize("url", ["memory://", "simplecache::memory://a"])
def test_a_store_in_memory_proves_nothing(cluster, examine, prepare, url):
    cluster.env["WARMSTART_STORE"] = url

    assert examine() == {"reach": "problem"}
    assert "nothing in it would last" in prepare().finish(125).err


def test_doctor_and_compile_over_ftp(cluster, examine):
    with servers.ftp() as url:
        cluster.env["WARMSTART_STORE"] = f"{url}/store"
        assert examine() == {"exclusive create": "warning"}


@pytest.mark.parametrize("options", ["ro", "size=4k", "nr_inodes=5"])
def test_doctor_refuses_a_directory_that_takes_no_snapshot(cluster, examine, options):
    cluster.store.mkdir()
    setup = f"mount -t tmpfs -o {options},mode=755 tmpfs {cluster.store}"

    assert examine(lambda: cluster.host(setup=setup)) == {"write": "problem"}
