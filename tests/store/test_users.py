"""Other users, read-only mounts, and a pod's restrictions."""

import errno
import os
import shlex
import sys
from pathlib import Path

import pytest

from cluster import WARMSTART, WORKLOADS
from users import READ_ONLY_ROOT, as_user, open_to_all
from warmstart.store.directory import Directory
from warmstart.store.interface import StoreError

TOY = [WARMSTART, "run", sys.executable, WORKLOADS / "toy.py"]


def share(cluster):
    cluster.shared.chmod(0o755)
    cluster.store.mkdir()
    os.chown(cluster.store, 0, 5000)
    cluster.store.chmod(0o770)


def test_two_users_with_a_strict_umask_both_read_and_write(cluster, root):
    share(cluster)

    def run(uid, kernels):
        host = cluster.host(setup=open_to_all())
        return as_user(cluster, uid, TOY, on=host, env={"TOY_KERNELS": kernels}).result["compiled"]

    assert run(4001, "a") == ["a"]
    assert run(4002, "a b") == ["b"]
    assert run(4001, "a b") == []
    assert len(cluster.snapshots()) == 1
    modes = {(path.stat().st_mode & 0o777, path.stat().st_gid) for path in cluster.store.rglob("*")}
    assert modes == {(0o770, 5000), (0o660, 5000)}


@pytest.mark.parametrize("mode", [0o1777, 0o777])
def test_an_open_store_gives_each_user_only_their_own_code(cluster, root, mode):
    share(cluster)
    cluster.store.chmod(mode)

    def run(uid, mark):
        host = cluster.host(setup=open_to_all())
        return as_user(cluster, uid, TOY, on=host, env={"TOY_MARK": mark}).result["code"]["main"]

    starts = [(4001, "first"), (4002, "second"), (4001, "new"), (4002, "new")]
    assert [run(*each) for each in starts] == ["first code", "second code"] * 2


def test_one_refused_rename_does_not_end_atomic_writes(tmp_path, monkeypatch):
    store, replace = Directory(tmp_path), Path.replace

    def refuse_theirs(draft, target):
        if target.name == "theirs":
            raise PermissionError(errno.EPERM, "as in a sticky folder")
        return replace(draft, target)

    def chunks():
        yield b"half"
        assert not (tmp_path / "ours").exists()

    monkeypatch.setattr(Path, "replace", refuse_theirs)
    with pytest.raises(StoreError):
        store.put("theirs", [])

    store.put("ours", chunks())
    assert os.listdir(tmp_path) == ["ours"]


def test_two_users_on_one_host_do_not_share_a_workspace(cluster, root):
    share(cluster)
    host = cluster.host(setup=open_to_all())

    first, second = (as_user(cluster, uid, TOY, on=host).finish() for uid in (4001, 4002))

    owners = [each.stat().st_uid for each in host.path(host.work_dir).glob("warmstart-[!s]*")]
    assert sorted(owners) == [4001, 4002]
    assert (first.result["compiled"], second.result["compiled"]) == (["main"], [])


def test_a_pod_with_any_uid_a_read_only_root_and_one_writable_directory(cluster, root):
    share(cluster)
    del cluster.env["HOME"]
    script = f"test ! -w /tmp && mktemp >/dev/null && {shlex.join(map(str, TOY[2:]))}"

    def pod(uid, setup="true", **env):
        host = cluster.host(setup=f"{setup} && {open_to_all()} && {READ_ONLY_ROOT}")
        argv = [WARMSTART, "run", "sh", "-c", script]
        return as_user(cluster, uid, argv, on=host, env={"TMPDIR": "", **env}).result["compiled"]

    assert pod(4001, f"mount --bind {cluster.store} {cluster.store}") == ["main"]
    assert pod(123456) == []
    assert pod(123456, WARMSTART_STORE="") == ["main"]


def test_a_read_only_mount_gives_a_warm_start(cluster, toy):
    toy().finish()

    job = toy(on=cluster.host(setup=f"mount --bind -o ro {cluster.store} {cluster.store}"))

    assert (job.result["compiled"], job.report["warnings"]) == ([], [])
