"""Files that appear with no compile seen, and one run within another."""

import sys

import pytest

from cluster import WARMSTART, WORKLOADS

STRICT = "--error-on-compile"
TOY = f"{sys.executable} {WORKLOADS}/toy.py"
# As a compiler would that is not Python, or whose hook has been passed by.
UNSEEN = f"""[ -z "$UNSEEN" ] || {{ mkdir -p $TRITON_CACHE_DIR; touch $TRITON_CACHE_DIR/unseen; }}
sleep 0.2; {TOY}"""


def test_a_file_with_no_compile_seen(cluster):
    command, env = ("sh", "-c", UNSEEN), {"UNSEEN": "1"}
    cluster.start([WARMSTART, "compile", *command]).finish()
    before = cluster.snapshots()

    [line] = cluster.run(*command, env=env).finish().report["warnings"]
    strict = cluster.run(STRICT, *command, env=env).finish(123)
    proof = cluster.start([WARMSTART, "compile", *command], env=env).finish(125)

    assert "the triton cache gained 1 file with no compile seen" in line
    assert "stopped for compiling triton file unseen" in strict.err
    assert "not proven" in proof.err
    assert cluster.snapshots() == before


def test_a_neighbour_whose_compilers_are_idle_accounts_for_no_file(cluster, go):
    path = f"$TRITON_CACHE_DIR/{'A' * 52}/kernel.cubin"
    script = f"""if [ -z "$COPY" ]; then echo holding; until [ -e {go} ]; do sleep 0.1; done
    else mkdir -p $(dirname {path}); echo half > {path}; fi"""
    host = cluster.host()
    neighbour = cluster.run("sh", "-c", script, on=host).says("holding")

    job = cluster.run("sh", "-c", script, on=host, env={"COPY": "1"}).finish()
    go.touch()
    neighbour.finish()

    assert "gained 1 file with no compile seen, which will not be shared" in job.err
    assert not cluster.snapshots()


@pytest.mark.parametrize("inner", ["", "--on-compile=allow", "--store=other", "--key=a=b"])
def test_an_inner_run_cannot_lift_the_outer_ones_strictness(cluster, inner):
    command = "sh", "-c", f"{WARMSTART} run {inner} -- {TOY}"
    cluster.start([WARMSTART, "compile", *command], cwd=cluster.shared).finish()

    warm = cluster.run(STRICT, *command, cwd=cluster.shared)
    cold = cluster.run(STRICT, *command, cwd=cluster.shared, env={"TOY_KERNELS": "new"})

    assert warm.result["compiled"] == []
    assert "refused to compile toy kernel new" in cold.finish(123).err


def test_an_inner_run_is_read_only_and_offline_if_the_outer_one_is(cluster):
    inner = f"{WARMSTART} run -- sh -c '{TOY}; printenv HF_HUB_OFFLINE'"

    job = cluster.run("--read-only", "--offline", "sh", "-c", inner).finish()

    assert job.out.endswith('"plain code"}}\n1\n')
    assert not cluster.store.exists()


def test_an_inner_run_takes_only_what_the_outer_one_trusts(cluster):
    cluster.start([WARMSTART, "keygen", cluster.shared / "key"]).finish()
    command = "sh", "-c", f"{WARMSTART} run -- {TOY}"
    cluster.run(*command, env={"TOY_MARK": "unsigned"}).finish()

    job = cluster.run("--trust", cluster.shared / "key.pub", *command)

    assert job.result["code"] == {"main": "plain code"}


def test_an_inner_strict_run_is_strict_within_an_ordinary_one(cluster):
    cluster.run("sh", "-c", f"{WARMSTART} run {STRICT} -- {TOY}").finish(123)


def test_a_proof_cannot_be_made_within_a_read_only_run(cluster):
    job = cluster.run("--read-only", "sh", "-c", f"{WARMSTART} compile -- {TOY}").finish(125)

    assert "cannot run within a read-only or strict run" in job.err
