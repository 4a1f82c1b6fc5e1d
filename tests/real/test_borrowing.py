"""Borrowing with the real compilers, each run on a fresh host, by the compilers' own counts."""

import re
import shutil
from pathlib import Path

import pytest

import null_gpu
from cluster import WARMSTART, WORKLOADS
from warmstart.engines import recognise, vllm

STRICT = "--error-on-compile"
WARM = {"compiled": 0, "result": 32}


@pytest.fixture
def newest(cluster, framework):
    cluster.env |= {"PATH": f"{framework('newest')}:{cluster.env['PATH']}", "JAX_PLATFORMS": "cpu"}


@pytest.fixture
def other_cpu(cluster):
    """A host whose CPU has another name, and if asked lacks an instruction set."""

    def host(*, lacks=None):
        text = Path("/proc/cpuinfo").read_text()
        text = re.sub(r"(?m)^(model name|CPU part)(\s*:).*", r"\1\2 Other", text)
        (file := cluster.shared / f"cpu-{bool(lacks)}").write_text(
            re.sub(f" (?:{lacks})\\b", "", text)
        )
        return cluster.host(setup=f"mount --bind {file} /proc/cpuinfo")

    return host


@pytest.fixture
def gpu(framework):
    """The variables of a stand-in GPU."""
    framework("gpu")
    return lambda model, driver: (
        null_gpu.variables() | {"NULL_GPUS": model, "NULL_GPU_DRIVER": driver}
    )


@pytest.mark.parametrize(
    "compiler",
    [
        *("triton", "triton_launcher", "autotuning", "numba", "jax"),
        *(pytest.param(each, marks=pytest.mark.long) for each in ("inductor", "extension")),
    ],
)
def test_each_compiler_borrows_into_another_work_dir(cluster, newest, compiler):
    script = shutil.copy(WORKLOADS / "compilers.py", cluster.shared)
    assert cluster.run("python", script, compiler).result["compiled"]
    stored, elsewhere = cluster.snapshots(), f"--work-dir={cluster.shared}/local/a/longer/päth"

    assert cluster.run(elsewhere, STRICT, "python", script, compiler, "--lr=2").result == WARM
    # As another program, it finds the lender only by the lookup that misses.
    command = "python", "-c", f"import runpy; runpy.run_path({script!r}, run_name='__main__')"
    assert cluster.run(elsewhere, *command, compiler).result == WARM
    assert cluster.snapshots() == stored


FROM_OPTIONS = """
import sys, numba, numpy
from numba.extending import overload
WINDOW = numpy.timedelta64(5, sys.argv[1])
def unit(): pass
@overload(unit)
def _():
    value = sys.argv[1]
    return lambda: value
window = numba.njit(cache=True)(lambda: WINDOW)
from_argv = numba.njit(cache=True)(lambda: unit())
print(window(), from_argv())
"""


THROUGH_A_FILE = """
import sys, numba, pathlib
from numba.extending import overload
path = pathlib.Path(__file__ + ".txt")
path.write_text({"s": "5 seconds s", "h": "5 hours h"}[sys.argv[1]])
def text(): pass
@overload(text)
def _():
    value = path.read_text()
    return lambda: value
print(numba.njit(cache=True)(lambda: text())())
"""


@pytest.mark.parametrize("code", [FROM_OPTIONS, THROUGH_A_FILE], ids=["directly", "through a file"])
def test_code_that_holds_an_options_value_is_not_borrowed(cluster, newest, code):
    (script := cluster.shared / "script.py").write_text(code)
    results = [cluster.run("python", script, unit).finish().out for unit in "sh"]
    assert results == ["5 seconds s\n", "5 hours h\n"]


@pytest.mark.long
def test_a_sweep_of_six_on_three_hosts_compiles_once(cluster, newest):
    command = "python", WORKLOADS / "compilers.py", "inductor"
    hosts = [cluster.host() for _ in range(3)]

    sweep = [cluster.run(*command, f"--lr={n}", on=hosts[n % 3]) for n in range(6)]

    assert sorted(job.result["compiled"] for job in sweep) == [0] * 5 + [1]
    assert len(cluster.snapshots()) == 1


def test_gpu_kernels_cross_cpus_and_driver_patches_but_not_gpus(cluster, gpu, other_cpu):
    def run(*options, env, prefix=(), **more):
        command = "python", WORKLOADS / "gpu_compilers.py", "inductor"
        argv = [*prefix, WARMSTART, "run", *options, *command]
        return cluster.start(argv, env=env, **more).result

    cold = run(env=gpu("H100", "580.65.06"))
    host, patched = other_cpu(lacks="avx2|asimd"), gpu("H100", "580.95.05")

    assert cold["compiled"] > 1
    assert cold["searches"] == 1
    assert run(STRICT, env=patched, prefix=["taskset", "1"], on=host) == dict.fromkeys(cold, 0)
    assert run(env=gpu("H200", "580.65.06")) == cold


@pytest.mark.parametrize("has_gpu", [False, pytest.param(True, marks=pytest.mark.long)])
def test_cpp_kernels_never_cross_instruction_sets(cluster, newest, other_cpu, has_gpu):
    cluster.env |= null_gpu.driver_only(cluster.shared / "driver") if has_gpu else {}
    command = "python", WORKLOADS / "compilers.py", "inductor"
    cluster.run(*command).finish()

    assert cluster.run(*command, on=other_cpu()).result == WARM
    narrower = cluster.run(*command, on=other_cpu(lacks="avx2|asimd"))

    # Beside a GPU it borrows AOTAutograd's entry, which asks for the graph too, and misses.
    assert narrower.result == {"compiled": 1 + has_gpu, "result": 32}
    assert [each["compiler"] for each in narrower.report["compiles"]] == [
        "inductor",
        "inductor-c++",
    ]


def test_uv_and_micromamba_lead_to_their_own_python(cluster, framework, newest):
    script = shutil.copy(WORKLOADS / "compilers.py", cluster.shared)
    cluster.start([WARMSTART, "compile", "python", script, "jax"]).finish()
    cluster.env["PATH"] = cluster.env["PATH"].partition(":")[2]
    prefix, uv = framework("newest").parent, framework("vllm") / "uv"
    env = {"VIRTUAL_ENV": str(prefix), "UV_OFFLINE": "1", "HOME": str(cluster.shared)}

    for launcher in ([uv, "run", "--no-project"], ["micromamba", "run", "-p", prefix]):
        command, options = [*launcher, "python", script, "jax"], {"env": env, "cwd": cluster.shared}
        why = cluster.start([WARMSTART, "why", *command], **options)
        assert why.finish().out.startswith("borrow: ")
        assert cluster.run(STRICT, *command, **options).result == WARM


FRONT_END = """
import dataclasses, json
from vllm.entrypoints.launchers.cli_args import FrontendArgs
from vllm.engine.arg_utils import AsyncEngineArgs
kinds = FrontendArgs, AsyncEngineArgs
print(json.dumps([[field.name for field in dataclasses.fields(kind)] for kind in kinds]))
"""


def test_the_options_that_are_borrowed_across_are_those_of_vllms_front_end(cluster, framework):
    front, engine = cluster.start([framework("vllm") / "python", "-c", FRONT_END]).result

    def counts(name):
        command = recognise(["vllm", "serve", "m", f"--{name}=1"], {})
        return f"option:--{name.replace('_', '-')}" in command.factors.keys() - command.harmless

    known = {f"--{name.replace('_', '-')}" for name in (*front, *engine)}
    assert [name for name in front if counts(name)] == []
    assert known >= vllm._HARMLESS
    assert all(map(counts, ["dtype", "max_model_len", "quantization", "enforce_eager"]))
