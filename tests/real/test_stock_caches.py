"""What a compiler would find without warmstart, as in an image, it still finds and leaves alone."""

import shutil

import pytest

import null_gpu
from cluster import WARMSTART, WORKLOADS

# By compiler: a workload, and the variable that names its cache.
CACHES = {
    "triton": (["compilers.py", "triton"], "TRITON_CACHE_DIR"),
    "deep_gemm": (["gpu_compilers.py", "deep_gemm"], "DG_JIT_CACHE_DIR"),
    "flashinfer": (["gpu_compilers.py", "flashinfer"], "FLASHINFER_WORKSPACE_BASE"),
}


def state_of(folder):
    return {path: (path.stat().st_ctime_ns, path.stat().st_size) for path in folder.rglob("*")}


@pytest.fixture
def compiles(cluster, framework):
    def compiles(compiler, words=None, *, on=None, **env):
        script, name = CACHES[compiler][0]
        prefix = [WARMSTART, *words.split()] if words else []
        argv = [*prefix, framework("gpu") / "python", WORKLOADS / script, name]
        job = cluster.start(argv, on=on, env=null_gpu.variables() | env)
        return job.result["compiled"]

    return compiles


@pytest.mark.parametrize(
    "compiler",
    [each if each == "triton" else pytest.param(each, marks=pytest.mark.long) for each in CACHES],
)
def test_it_is_read_and_never_written(cluster, compiles, compiler):
    image, host = cluster.shared / "image", cluster.host()
    named = {CACHES[compiler][1]: str(image)}
    assert compiles(compiler, **named) == 1
    before = state_of(image)

    assert compiles(compiler, "run", on=host, **named) == 0
    assert compiles(compiler, "run", on=host, **named, SIZE="32") == 1
    assert state_of(image) == before

    shutil.rmtree(image)
    assert compiles(compiler, "run", on=host, **named) == 1


@pytest.mark.parametrize(
    "compiler",
    [
        "triton",
        *(pytest.param(each, marks=pytest.mark.long) for each in ("deep_gemm", "flashinfer")),
    ],
)
def test_a_proof_does_not_rest_on_it(cluster, compiles, compiler):
    home = cluster.shared / "home"
    by_default = {"HOME": str(home), "TRITON_HOME": str(home)}
    assert (compiles(compiler, **by_default), compiles(compiler, "run", **by_default)) == (1, 0)

    compiles(compiler, "compile", **by_default)
    shutil.rmtree(home)

    assert compiles(compiler, "run --error-on-compile", **by_default) == 0


@pytest.mark.long
def test_a_flashinfer_module_of_that_name_with_another_source_is_not_taken(cluster, compiles):
    named = {"FLASHINFER_WORKSPACE_BASE": str(cluster.shared / "image")}
    for name in ("one.h", "other.h"):
        (cluster.shared / name).touch()
    compiles("flashinfer", **named, HEADER=str(cluster.shared / "one.h"))

    assert compiles("flashinfer", "run", **named, HEADER=str(cluster.shared / "other.h")) == 1
