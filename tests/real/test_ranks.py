"""Real torchrun and Slurm. The workload fails unless all of its ranks are warm, or all cold."""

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
