"""Each test builds, changes one thing, and sees whether the next run has the same key."""

import shutil
import sys
import venv
from pathlib import Path

import pytest

import null_gpu
from cluster import WARMSTART, WORKLOADS
from warmstart.identity.hardware import other_accelerators


@pytest.fixture
def script(cluster):
    return Path(shutil.copy(WORKLOADS / "toy.py", cluster.shared))


@pytest.fixture
def hits(cluster, script):
    """The first call builds. Each later one tells whether it got the first one's code."""
    marks = iter(range(100))

    def run(*args, python=(sys.executable,), prefix=(), on=None, **env):
        argv = [*prefix, WARMSTART, "run", "--no-borrow", *python, script, *args]
        job = cluster.start(argv, on=on, env={**env, "TOY_MARK": str(next(marks))})
        return job.result["code"] == {"main": "0 code"}

    return run


@pytest.fixture
def environment(cluster):
    venv.create(cluster.shared / "venv", symlinks=True)
    [site] = cluster.shared.glob("venv/lib/*/site-packages")
    (site / "torch-2.13.0.dist-info").mkdir()
    return cluster.shared / "venv/bin/python", site


def test_an_option(hits):
    hits("--size", "1")
    assert hits("--size=1")
    assert not hits("--size", "2")


def test_the_script(hits, script):
    hits()
    script.touch()
    assert hits()
    script.write_text(script.read_text() + "# edited\n")
    assert not hits()


def test_a_variable_that_steers_a_compiler(hits):
    hits()
    assert hits(HOSTNAME="pod-7", VLLM_HOST_IP="127.0.0.7", VLLM_PORT_8000_TCP_PROTO="tcp")
    assert not hits(TORCHINDUCTOR_MAX_AUTOTUNE="1")


def test_a_package_of_the_commands_own_environment(hits, environment):
    python, site = environment
    hits(python=[python])
    assert hits(python=[python])
    (site / "torch-2.13.0.dist-info").rename(site / "torch-2.14.0.dist-info")
    assert not hits(python=[python])


def test_a_package_of_an_environment_that_a_wrapper_hides(cluster, hits, environment):
    python, site = environment
    package = cluster.shared / "site/triton"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    wrapper = cluster.shared / "start.sh"
    code = "import runpy, sys, triton; del sys.argv[0]; runpy.run_path(sys.argv[0])"
    wrapper.write_text(f'exec {python} -c "{code}" "$@"')
    options = {"python": ["sh", wrapper], "PYTHONPATH": str(package.parent)}
    hits(**options)
    assert hits(**options)
    (site / "torch-2.13.0.dist-info").rename(site / "torch-2.14.0.dist-info")
    assert not hits(**options)


def test_the_compiler(cluster, hits):
    compiler = cluster.shared / "g++"
    compiler.write_text('#!/bin/sh\necho "g++ $RELEASE"')
    compiler.chmod(0o755)
    path = f"{cluster.shared}:{cluster.env['PATH']}"
    hits(PATH=path, RELEASE="12.2")
    assert hits(PATH=path, RELEASE="12.2")
    assert not hits(PATH=path, RELEASE="13.1")


def test_the_cpu(cluster, hits):
    def host(name, model, flags):
        (cluster.shared / name).write_text(f"model name\t: {model}\nflags\t\t: {flags}\n")
        return cluster.host(setup=f"mount --bind {cluster.shared / name} /proc/cpuinfo")

    hits(on=host("first", "Xeon", "avx2 avx512f"))
    assert hits(on=host("patched", "Xeon", "md_clear avx512f avx2"))
    assert not hits(on=host("narrower", "Xeon", "avx2"))
    assert not hits(on=host("other", "EPYC", "avx2 avx512f"))


def test_the_number_of_threads(hits):
    hits()
    assert not hits(prefix=["taskset", "1"])


@pytest.mark.needs("gcc")
def test_the_gpu_but_not_its_index(cluster, hits):
    gpu = null_gpu.driver_only(cluster.shared / "driver")

    def on(gpus, index, driver="580"):
        return hits(**gpu | {"NULL_GPUS": gpus}, CUDA_VISIBLE_DEVICES=index, NULL_GPU_DRIVER=driver)

    on("H100 H100", "0")
    assert on("H100 H100", "1")
    assert on("H100", "0")
    assert not on("A100 A100", "0")
    assert not on("H100 A100", "1")
    assert not on("H100 H100", "0", driver="590")
    assert not on("H100 H100", "")


@pytest.mark.needs("gcc")
def test_a_mig_slice_that_no_variable_names(cluster, hits):
    gpu = null_gpu.driver_only(cluster.shared / "driver")

    hits(**gpu, NULL_GPU_SLICE="1g")
    assert hits(**gpu, NULL_GPU_SLICE="1g")
    assert not hits(**gpu, NULL_GPU_SLICE="3g")
    assert not hits(**gpu)


@pytest.mark.needs("gcc")
@pytest.mark.parametrize("has_nvml", [False, True], ids=["no NVML", "a short UUID"])
def test_a_gpu_that_only_cuda_can_name(cluster, hits, has_nvml):
    gpu = null_gpu.driver_only(cluster.shared / "driver", has_nvml=has_nvml)

    hits(**gpu, CUDA_VISIBLE_DEVICES="GPU-1a")
    assert hits(**gpu, CUDA_VISIBLE_DEVICES="GPU-2b")
    assert not hits(**gpu | {"NULL_GPUS": "A100"}, CUDA_VISIBLE_DEVICES="GPU-1a")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CUDA_DEVICE_MEMORY_SHARED_CACHE", "/usr/local/vgpu/{}.cache"),
        ("CUDA_DEVICE_MEMORY_LIMIT_0", "{}000m"),
        ("TORCHFT_LIGHTHOUSE", "lighthouse:2951{}"),
        ("TRITON_HOME", "/scratch/job-{}"),
        ("VLLM_SOME_PEER", "tcp://10.0.0.{}:5600"),
    ],
)
def test_no_variable_that_reaches_no_code(hits, name, value):
    hits(**{name: value.format(1)})
    assert hits(**{name: value.format(2)})
    assert hits()


def test_rocms_variables_but_not_those_of_its_logs(hits):
    hits()
    for name in ("AITER_ENABLE_VSKIP", "MIOPEN_FIND_MODE", "HIPBLASLT_ALLOW_TF32"):
        assert not hits(**{name: "1"})
    assert hits(AITER_LOG_MORE="1", MIOPEN_LOG_LEVEL="5", HIPBLASLT_LOG_MASK="32")


def test_the_partition_of_an_amd_gpu(tmp_path):
    (device := tmp_path / "drm/renderD128/device").mkdir(parents=True)
    (device / "vendor").write_text("0x1002\n"), (device / "device").write_text("0x74a1\n")
    whole = other_accelerators(tmp_path)

    def in_mode(mode):
        (device / "current_compute_partition").write_text(f"{mode}\n")
        return other_accelerators(tmp_path)

    assert in_mode("SPX") == whole == {"accelerator": "0x1002:0x74a1"}
    assert in_mode("CPX") == whole | {"accelerator-partition": "CPX"}
