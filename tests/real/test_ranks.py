"""Real launchers. The workload fails unless all of its ranks are warm, or all cold."""

import json

import pytest

import schedulers
from cluster import ROOT, WARMSTART, WORKLOADS, free_port
from serving import COMPILED, LOADED, Server

RANKS = WORKLOADS / "ranks.py"


@pytest.fixture
def torchrun(cluster, framework):
    def start(*args, around_each_rank=False, c10d=False):
        python, port, jobs = framework("vllm") / "python", free_port(), []
        for node in range(2):
            static = [f"--node-rank={node}", "--master-addr=127.0.0.1", f"--master-port={port}"]
            dealt = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"]
            dealt += ["--local-addr=127.0.0.1", f"--rdzv-conf=is_host={int(not node)}"]
            launch = [
                python,
                "-m",
                "torch.distributed.run",
                "--nnodes=2",
                *(dealt if c10d else static),
            ]
            inside = [*launch, "--no-python", WARMSTART, "run", python, RANKS]
            argv = inside if around_each_rank else [WARMSTART, "run", *launch, RANKS, *args]
            jobs.append(cluster.start(argv, env={"GLOO_SOCKET_IFNAME": "lo"}))
        return jobs

    return start


def compiles(jobs):
    assert [job.result["total"] for job in jobs] == [48] * len(jobs)
    return [job.result["graphs_compiled"] for job in jobs]


def test_two_nodes_run_cold_and_then_warm(torchrun):
    assert compiles(torchrun()) == [1, 1]
    assert compiles(torchrun()) == [0, 0]
    assert compiles(torchrun("--lr=2")) == [0, 0]


@pytest.mark.long
def test_nodes_whose_ranks_are_dealt_out_late_are_warm_too(torchrun):
    assert compiles(torchrun(c10d=True)) == [1, 1]
    assert compiles(torchrun("--lr=2", c10d=True)) == [0, 0]


@pytest.mark.long
def test_two_cold_jobs_both_finish_and_a_missing_part_hangs_nothing(cluster, torchrun):
    assert compiles(torchrun(around_each_rank=True) + torchrun(around_each_rank=True)) == [1] * 4
    assert compiles(torchrun(around_each_rank=True)) == [0, 0]

    for part in cluster.snapshots()[0].parent.iterdir():
        part.unlink()

    assert compiles(torchrun(around_each_rank=True)) == [1, 1]


def accelerate(cluster, node, port):
    """The job's size is in its config file. With `--multi_gpu` it calls torchrun, on any device."""
    config = cluster.shared / "accelerate.yaml"
    config.write_text("distributed_type: MULTI_GPU\nnum_machines: 2\nnum_processes: 2\n")
    place = f"--machine_rank={node}", "--main_process_ip=127.0.0.1", f"--main_process_port={port}"
    return ["accelerate", "launch", f"--config_file={config}", *place]


def deepspeed(cluster, node, port):
    (hosts := cluster.shared / "hostfile").write_text("first slots=1\nsecond slots=1\n")
    place = f"--node_rank={node}", "--master_addr=127.0.0.1", f"--master_port={port}"
    return ["deepspeed", f"--hostfile={hosts}", "--no_ssh", *place]


def last_results(jobs):
    lines = [line for job in jobs for line in job.finish().out.splitlines() if line[:1] == "{"]
    return sorted((each["rank"], each["graphs_compiled"]) for each in map(json.loads, lines))


@pytest.mark.long
@pytest.mark.parametrize("launcher", [accelerate, deepspeed])
def test_a_launcher_that_tells_only_its_ranks_makes_members(cluster, framework, launcher):
    cluster.env["PATH"] = f"{framework('launchers')}:{cluster.env['PATH']}"
    cluster.env["GLOO_SOCKET_IFNAME"] = "lo"

    def job(*options):
        port = free_port()
        nodes = [cluster.run(*options, *launcher(cluster, n, port), RANKS) for n in range(2)]
        results = last_results(nodes)
        assert [each.report["factors"]["member"] for each in nodes] == ["0 of 2", "1 of 2"]
        assert [each.report["warnings"] for each in nodes] == [[], []]
        return results

    assert job() == [(0, 1), (1, 1)]
    assert job("--error-on-compile") == [(0, 0), (1, 0)]


@pytest.mark.long
@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_the_ranks_of_mpirun_are_members_once_they_form_their_group(cluster, framework, mpi):
    python, host = framework("vllm") / "python", cluster.host(network=False)
    cluster.env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500", "GLOO_SOCKET_IFNAME": "lo"}
    as_root = ["--allow-run-as-root", "--oversubscribe"] * (mpi == "openmpi")
    own_disk = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"']

    def job(*options):
        rank = [*own_disk, host.work_dir, WARMSTART, "run", *options, python, RANKS]
        ranks = cluster.start([framework(mpi) / "mpirun", *as_root, "-n", 2, *rank], on=host)
        return last_results([ranks])

    assert job() == [(0, 1), (1, 1)]
    assert job("--error-on-compile") == [(0, 0), (1, 0)]


def test_real_ranks_that_nothing_explains_are_told_of_member(cluster, framework):
    code = f"""
import sys, torch, torch.distributed as dist
rank = int(sys.argv[1])
dist.init_process_group("gloo", "tcp://127.0.0.1:{free_port()}", rank=rank, world_size=2)
from _warmstart_probe import supervisor
with supervisor.gate(): pass
"""
    cluster.env["GLOO_SOCKET_IFNAME"] = "lo"
    argv = "--wait=0", framework("vllm") / "python", "-c", code
    for job in [cluster.run(*argv, rank) for rank in range(2)]:
        assert "has 1 of a group's 2 ranks" in job.finish().err


@pytest.mark.long
def test_vllm_with_tensor_parallelism_starts_cold_and_then_strict(cluster, framework):
    framework("vllm")
    # The model has nine heads, which two ranks cannot share.
    shape = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2}
    options = ["-tp", "2", "--load-format", "dummy", "--hf-overrides", json.dumps(shape)]
    answers = []
    for mode, sign in (("allow", COMPILED), ("error", LOADED)):
        server = Server(cluster, [WARMSTART, "run", f"--on-compile={mode}"], options)
        answers.append(server.complete(logprobs=0))
        assert sign in server.log
        assert server.job.stop() == 0

    assert answers[0] == answers[1]
    assert server.log.count(LOADED) == 2
    assert server.job.report["compiles"] == server.job.report["warnings"] == []


@pytest.mark.long
def test_the_slurm_recipe(cluster, framework, root):
    host, python = schedulers.slurm(cluster), framework("vllm") / "python"

    def submit():
        log = cluster.shared / "log"
        argv = [
            "sbatch",
            "--wait",
            f"--output={log}",
            ROOT / "examples/slurm.sbatch",
            python,
            RANKS,
        ]
        assert cluster.start(argv, on=host).process.wait(900) == 0, log.read_text()
        results = [json.loads(line) for line in log.read_text().splitlines() if line[:1] == "{"]
        return sorted((each["rank"], each["graphs_compiled"]) for each in results)

    assert submit() == [(0, 1), (1, 1)]
    assert submit() == [(0, 0), (1, 0)]
