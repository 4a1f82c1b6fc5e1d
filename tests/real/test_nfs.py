"""Two Linux kernels that mount one export of a third."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from cluster import ROOT, WARMSTART, WORKLOADS

MOUNTS = pytest.mark.parametrize("options", ["vers=4.1", "vers=3,nolock"])
TOY = shlex.join([sys.executable, str(WORKLOADS / "toy.py")])
RUN = f'{shlex.quote(str(WARMSTART))} run --store "$NFS/store" --work-dir "$LOCAL"'


def on_clients(cluster, options, *commands, **env):
    argv = [ROOT / "lab/nfs-lab", "--options", options, "--timeout", "1700", *commands]
    env = cluster.env | {"MEET": str(cluster.shared), **env}
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    return done.stdout


def results(output, field):
    return [json.loads(line)[field] for line in re.findall(r"^\[\d\] (\{.*)", output, re.MULTILINE)]


@MOUNTS
def test_two_clients_see_each_others_changes_at_once_and_compile_once(cluster, root, options):
    consistency = shlex.join([sys.executable, str(WORKLOADS / "nfs_client.py")])
    command = f"{consistency} && TOY_SECONDS=5 {RUN} {TOY}"

    output = on_clients(cluster, options, command, command)

    assert output.count("] consistent") == 2
    assert sorted(results(output, "compiled")) == [[], ["main"]]


@MOUNTS
def test_two_clients_share_a_cache_and_lose_nothing(cluster, root, options):
    script = shlex.join([sys.executable, str(WORKLOADS / "two_writers.py")])
    command = f'WARMSTART_STORE="$NFS/store" WARMSTART_WORK_DIR="$LOCAL" {script}'

    output = on_clients(cluster, options, command, command)

    assert results(output, "entries") == [{"lost": 0, "wrong": 0}] * 2
    assert len(output.splitlines()) == 2  # and no warning


def test_a_hung_hard_mount_leaves_the_hosts_copy(cluster, root):
    link = "/sbin/ip link set vec0"
    doctor = f'TRITON_CACHE_DIR="$NFS/t" {shlex.quote(str(WARMSTART))} doctor --store "$NFS/s"'
    doctor += f' --work-dir "$LOCAL" {shlex.quote(sys.executable)}'
    command = (
        f"{doctor} && {RUN} {TOY} && {link} down && {RUN} {TOY}; status=$?; {link} up; exit $status"
    )

    output = on_clients(cluster, "vers=4.1,hard", command)

    assert results(output, "compiled") == [["main"], []]
    assert "in 10 s; using this host's copy" in output
    assert "/t is on nfs4" in output


@pytest.mark.long
@MOUNTS
def test_two_clients_with_real_torch(cluster, root, framework, options):
    workload = shlex.join([str(framework("vllm") / "python"), str(WORKLOADS / "compile_model.py")])

    output = on_clients(cluster, options, *[f"{RUN} {workload}"] * 2, NFS_LAB_MEMORY="3G")

    assert sorted(results(output, "graphs_compiled")) == [0, 1]
    assert len(set(results(output, "output"))) == 1
