"""Stores that the first release wrote. It is taken from this repository's history, and run."""

import shutil
import subprocess
import sys

import pytest

from cluster import ROOT, WARMSTART, WORKLOADS
from serving import COMPILED, LOADED, Server

FIRST_RELEASE = "94d9aa7"
STRICT = ["run", "--error-on-compile"]
OLD_SNAPSHOT = "this snapshot is from the first release"


@pytest.fixture
def old(cluster):
    """The words that start it."""
    source = subprocess.check_output(["git", "-C", ROOT, "archive", FIRST_RELEASE, "src"])
    subprocess.run(["tar", "-x", "-C", cluster.shared], input=source, check=True)
    first = f"import sys; sys.path.insert(0, '{cluster.shared}/src')"
    return [sys.executable, "-c", f"{first}; from warmstart.cli import main; main()"]


@pytest.mark.long
def test_its_store_starts_a_strict_vllm(cluster, framework, old):
    framework("vllm")
    Server(cluster, [*old, "compile"]).job.finish(timeout=1500)

    server = Server(cluster, [WARMSTART, *STRICT])

    assert "Paris" in server.complete()
    assert (LOADED in server.log, COMPILED in server.log) == (True, False)
    assert OLD_SNAPSHOT in server.log
    assert server.job.stop() == 0
    assert server.job.report["warnings"] == []


def test_its_store_starts_a_strict_torch_job(cluster, framework, old):
    command = framework("newest") / "python", WORKLOADS / "compile_model.py"
    cluster.start([*old, "compile", *command]).finish()

    job = cluster.start([WARMSTART, *STRICT, *command])

    assert job.result["graphs_compiled"] == 0
    assert OLD_SNAPSHOT in job.err


@pytest.mark.parametrize("compiler", ["numba", "extension", "triton", "jax"])
def test_both_releases_start_strictly_before_and_after_a_renewal(cluster, framework, old, compiler):
    cluster.env |= {"PATH": f"{framework('newest')}:{cluster.env['PATH']}", "JAX_PLATFORMS": "cpu"}
    command = "python", shutil.copy(WORKLOADS / "compilers.py", cluster.shared), compiler
    cluster.start([*old, "compile", *command]).finish()

    before = cluster.start([WARMSTART, *STRICT, *command]).finish()
    cluster.start([WARMSTART, "compile", *command]).finish()
    after = [cluster.start([*release, *STRICT, *command]) for release in ([WARMSTART], old)]

    assert [job.result for job in (before, *after)] == [{"compiled": 0, "result": 32}] * 3
    assert (OLD_SNAPSHOT in before.err, OLD_SNAPSHOT in after[0].err) == (True, False)


@pytest.mark.parametrize("command", [["-m", "sglang.launch_server", "--nccl-port=1"], ["-c", ""]])
def test_a_key_that_has_since_changed_still_starts_a_strict_run(cluster, old, site, command):
    """The first knew neither of SGLang's options, nor of AITER's variables."""
    site({"sglang/__init__.py": "", "sglang/launch_server.py": ""})
    site({"sglang-0.5.1.dist-info/METADATA": "Name: sglang\nVersion: 0.5.1"})
    cluster.env |= {"AITER_ENABLE_VSKIP": "1"} if "-c" in command else {}
    command = "--", sys.executable, *command
    cluster.start([*old, "compile", *command]).finish()

    for words in (STRICT, ["why"], ["pull"]):
        job = cluster.start([WARMSTART, *words, *command]).finish()
        assert "using the key of an earlier release" in job.err
    cluster.start([WARMSTART, "compile", *command]).finish()
    assert "earlier release" not in cluster.start([WARMSTART, *STRICT, *command]).finish().err


def test_its_snapshot_is_served_with_the_caches_where_it_had_them(cluster, old, site):
    names = "SGLANG_DG_CACHE_DIR", "SGLANG_JIT_CACHE_DIR", "QUACK_CACHE_DIR"
    site({"sglang/__init__.py": f"import os; print(*map(os.environ.get, {names}))"})
    cluster.env["QUACK_CACHE_DIR"] = "/mine"
    command = "--", sys.executable, "-c", "import sglang"

    built = cluster.start([*old, "compile", *command]).finish()

    assert (
        cluster.start([WARMSTART, *STRICT, *command]).finish().out
        == built.out
        == "None None /mine\n"
    )


def test_a_snapshot_of_this_release_does_not_serve_by_a_former_key(cluster):
    command = "--", sys.executable, "-c", ""
    cluster.start([WARMSTART, "compile", *command]).finish()

    cluster.start([WARMSTART, *STRICT, *command], env={"AITER_ENABLE_VSKIP": "1"}).finish(123)
