import sys

import pytest

import schedulers
from cluster import WORKLOADS, until

SCRIPT = WORKLOADS / "ray_actors.py"


@pytest.fixture
def ray(cluster, framework):
    framework("ray")

    def start(**options):
        host = schedulers.ray(cluster, **options)
        return host, lambda kind: compiles(host, kind)

    def compiles(host, kind):
        job = cluster.start(
            ["python", SCRIPT, schedulers.RAY_ADDRESS, kind, cluster.store], on=host
        )
        print(job.finish().err, file=sys.stderr)
        return job.result

    return start


@pytest.mark.long
def test_four_actors_on_two_nodes_compile_once_and_a_serve_replica_never(ray):
    _, compiles = ray()

    assert sorted(compiles("actors")) == [0, 0, 0, 1]
    assert compiles("serve") == [0]


@pytest.mark.long
def test_actors_that_form_a_group_do_not_wait_for_each_other(cluster, ray):
    _, compiles = ray()

    assert compiles("ranks") == [1, 1]
    until(lambda: len(cluster.snapshots()) == 2)  # each is published after Ray has ended its actor
    assert compiles("ranks") == [0, 0]


@pytest.mark.long
def test_another_setup_hook_runs_too(ray):
    _, compiles = ray()

    # Ray enables faulthandler in every worker, and the last hook disables it.
    assert compiles("hooks") == [[1, "ran"], [0, "ran"], [False, True]]


@pytest.mark.long
def test_compile_builds_on_each_kind_of_node_what_the_actors_need(cluster, ray):
    host, compiles = ray(unlike=True)
    options = ["--key", "app=lab", "--ignore", "command", "--ignore", "script:*"]
    argv = ["warmstart", "compile", "--ray", schedulers.RAY_ADDRESS, *options, "python", SCRIPT]

    built = cluster.start(argv, on=host).finish()

    assert "2 kinds of hardware on 2 nodes" in built.err
    assert len(cluster.snapshots()) == 2
    assert compiles("actors") == [0] * 4
    assert "not every kind is proven" in cluster.start([*argv, "wrong"], on=host).finish(125).err
