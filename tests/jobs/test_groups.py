"""Runs that only a process group shows to be a job, with the toy compiler."""

import itertools
import sys

import pytest

from cluster import WARMSTART, WORKLOADS, until

names = (f"met-{number}" for number in itertools.count())
LEADER = "serve-0.serve.default"


def mpi(rank):
    return {"PMI_RANK": str(rank), "PMI_SIZE": "2"}


def pod(index):
    return {"LWS_WORKER_INDEX": str(index), "LWS_GROUP_SIZE": "2", "LWS_LEADER_ADDRESS": LEADER}


@pytest.fixture
def pair(cluster):
    """Two runs on fresh hosts. Neither compiles before both have started."""

    def run(launcher, *options, group=f"{LEADER}:1 {{}} 2", args=(), subcommand="run"):
        met, runs = cluster.shared / next(names), []
        for rank in range(2):
            env = launcher(rank) | {"TOY_HOLD_START": str(met), "TOY_SECONDS": "1"}
            env["GROUP"] = group.format(rank)
            if subcommand == "compile":  # its later passes must meet too
                env["ARRIVALS"] = f"{met}.arrivals"
            script = WORKLOADS / ("toy_rank.py" if group else "toy.py")
            argv = [WARMSTART, subcommand, *options, sys.executable, script, *args]
            runs.append(cluster.start(argv, env=env))
        for each in runs:
            each.says("holding")
        met.touch()
        return [each.finish() for each in runs]

    return run


def compiled(runs):
    return sorted(bool(each.result["compiled"]) for each in runs)


def members(runs):
    return [each.report["factors"].get("member") for each in runs]


@pytest.mark.parametrize("launcher", [mpi, pod])
def test_siblings_that_form_a_group_are_a_job(pair, launcher):
    cold = pair(launcher)

    assert (compiled(cold), members(cold)) == ([True, True], ["0 of 2", "1 of 2"])
    assert compiled(pair(launcher, "--error-on-compile")) == [False, False]
    assert compiled(pair(launcher, "--error-on-compile", args=["--size=2"])) == [False, False]
    assert cold[0].report["warnings"] == []


@pytest.mark.parametrize(
    ("launcher", "group"), [(mpi, ""), (pod, ""), (mpi, "a:1 0 4"), (pod, "10.0.0.{}:1 0 2")]
)
def test_siblings_with_no_group_or_each_with_its_own_are_replicas(pair, launcher, group):
    runs = pair(launcher, group=group)
    assert (compiled(runs), members(runs)) == ([False, True], [None, None])


def test_compile_proves_such_a_job(pair):
    assert [each.report["outcome"] for each in pair(mpi, subcommand="compile")] == ["proven"] * 2
    assert members(pair(mpi, "--error-on-compile", "--read-only")) == ["0 of 2", "1 of 2"]


@pytest.mark.parametrize("args", [[], ["--size=2"]], ids=["its own", "borrowed"])
def test_a_strict_job_starts_from_a_snapshot_that_was_made_by_no_member(pair, args):
    pair(mpi, "--member=none")

    runs = pair(mpi, "--error-on-compile", args=args)

    assert (compiled(runs), members(runs)) == ([False, False], [None, None])


@pytest.fixture
def dealer(cluster):
    """A toy `deepspeed`. Like the real one, it loads a framework before it starts its rank."""
    path = cluster.shared / "deepspeed"
    path.write_text(f"""#!{sys.executable}
import os, subprocess, sys
from _warmstart_probe import supervisor
place = dict(CROSS_RANK=os.environ["NODE"], CROSS_SIZE=os.environ["NODES"], MASTER_ADDR="head")
rank = [sys.executable, "{WORKLOADS}/toy.py"]
sys.exit(subprocess.call(rank, env=os.environ | place | {{"TRITON_RANKS_OWN": "1"}}))
""")
    path.chmod(0o755)

    def run(*options, nodes, args=()):
        done = cluster.shared / next(names)
        env = {"NODES": str(nodes), "TOY_HOLD_END": str(done)}
        argv = [*options, path, *args]
        runs = [cluster.run(*argv, env=env | {"NODE": str(n)}) for n in range(nodes)]
        for each in runs:
            each.says("holding")
        done.touch()
        return [each.finish() for each in runs]

    return run


def test_a_launcher_that_tells_only_its_ranks_makes_a_job_of_several_nodes(dealer):
    assert members(dealer(nodes=1)) == [None]
    assert members(dealer(nodes=2)) == ["0 of 2", "1 of 2"]
    strict = dealer("--error-on-compile", nodes=2, args=["--lr=2"])
    assert members(strict) == ["0 of 2", "1 of 2"]


@pytest.mark.parametrize("nodes", [1, 2])
def test_its_ranks_that_join_no_job_borrow_as_its_children_always_did(cluster, dealer, nodes):
    cluster.env["TOY_HASHED"] = "1"
    for name in ("a", "b"):  # a start borrows the last, so only a miss finds the first
        cluster.env["TOY_KERNELS"] = name
        dealer("--member=none", "--no-borrow", nodes=1, args=[f"--lr={name}"])
    cluster.env["TOY_KERNELS"] = "a b"

    assert members(dealer("--error-on-compile", nodes=nodes)) == [None] * nodes


def test_ranks_of_an_unknown_launcher_are_told_of_member_unless_they_have_it(pair):
    for each in pair(lambda _: {}):
        assert each.err.count("has 1 of a group's 2 ranks") == 1
        assert "--member JOB:RANK/SIZE" in each.err
    assert not any(each.report["warnings"] for each in pair(lambda _: {}, "--member=none"))


def test_ranks_that_are_all_in_one_run_need_no_member(cluster, go):
    rank = f"{sys.executable} {WORKLOADS}/toy_rank.py"
    script = f"GROUP='a:1 0 2' {rank} & GROUP='a:1 1 2' {rank}; wait"
    run = cluster.run("sh", "-c", script, env={"TOY_HOLD_START": str(go)})
    until(lambda: run.out.count("holding") == 2)
    go.touch()

    assert (members([run.finish()]), run.report["warnings"]) == ([None], [])


def test_a_script_that_starts_torchrun_itself_is_a_member(cluster, go):
    script = cluster.shared / "trainer.py"
    script.write_text(f"""import os, subprocess, sys
from _warmstart_probe import supervisor
place = dict(GROUP_RANK=os.environ["NODE"], GROUP_WORLD_SIZE="2", MASTER_ADDR="head")
sys.exit(subprocess.call([sys.executable, "{WORKLOADS}/toy.py"], env=os.environ | place))
""")
    env = {"TOY_HOLD": str(go)}
    runs = [cluster.run(sys.executable, script, env=env | {"NODE": node}) for node in "01"]
    for each in runs:
        each.says("holding")  # so neither waits for the other's compile
    go.touch()

    assert (compiled(runs), members(runs)) == ([True, True], ["0 of 2", "1 of 2"])
