"""A compile that no hook sees defeats a proof, fails a strict run, and costs other runs a line."""

import os
import signal

import pytest

from cluster import WARMSTART, WORKLOADS, until

STRICT = "--error-on-compile"
JAX = f"{WORKLOADS}/compilers.py jax"


@pytest.fixture(autouse=True)
def newest(cluster, framework):
    cluster.env |= {"PATH": f"{framework('newest')}:{cluster.env['PATH']}", "JAX_PLATFORMS": "cpu"}


def prepare(cluster, *command, **options):
    return cluster.start([WARMSTART, "compile", "--", *command], **options)


def parent(call):
    start = f"import os, subprocess, sys; command = [sys.executable, *{JAX.split()}]"
    return ["python", "-c", f"{start}; {call}"]


KEEPS_THE_PROBE = {
    "opentelemetry": ["opentelemetry-instrument", "python", *JAX.split()],
    "rebuilt": parent("subprocess.run(command, env={**os.environ, 'PYTHONPATH': sys.path[1]})"),
    "bare": parent("subprocess.run(command, env={'SIZE': os.getenv('SIZE', '16')})"),
    "set": parent("os.environ['PYTHONPATH'] = '/opt'; os.system(' '.join(command))"),
    "unset": parent("del os.environ['PYTHONPATH']; os.execv(command[0], command)"),
    "cleared": parent(
        "size = os.getenv('SIZE', '16'); os.environ.clear(); os.environ['SIZE'] = size; "
        "subprocess.run(command)"
    ),
    "nested": ["sh", "-c", f"{WARMSTART} run -- python {JAX}"],
}


@pytest.mark.parametrize("command", KEEPS_THE_PROBE.values(), ids=KEEPS_THE_PROBE)
def test_the_probe_stays_behind_a_launcher(cluster, command):
    assert prepare(cluster, *command).finish().report["warnings"] == []

    warm = cluster.run(STRICT, "--", *command)
    cold = cluster.run(STRICT, "--", *command, env={"SIZE": "32"})

    assert warm.result == {"compiled": 0, "result": 32}
    assert "refused to compile jax function" in cold.finish(123).err


def test_opentelemetry_still_instruments_the_command(cluster):
    code = "import sys; print(int('opentelemetry.instrumentation.distro' in sys.modules))"

    assert cluster.run("opentelemetry-instrument", "python", "-c", code).result == 1


def test_inductors_workers_have_the_probe(cluster):
    code = """from torch._inductor.compile_worker.subproc_pool import SubprocPool
pool = SubprocPool(1)
question = "__import__('torch._inductor.cpp_builder', fromlist=['_']).CppBuilder.build.__code__"
print(pool.submit(eval, question + ".co_filename").result())
pool.shutdown()"""

    job = cluster.run("python", "-c", code).finish()

    assert job.out.endswith("/probe/hooks.py\n")
    assert job.report["warnings"] == []


@pytest.mark.parametrize(
    "lost", ["PYTHONPATH=/opt python", "python -E", "env -i SIZE=32 $(which python)"]
)
def test_one_process_without_the_probe(cluster, lost):
    script = f'python -c pass; if [ "$LOST" ]; then {lost} {JAX}; else python {JAX}; fi'
    command, env = ("sh", "-c", script), {"LOST": "1", "SIZE": "32"}
    prepare(cluster, *command).finish()
    before = cluster.snapshots()

    ordinary = cluster.run(*command, env=env)
    assert ordinary.result["result"] == 64
    [line] = ordinary.report["warnings"]
    assert "has loaded jax without the probe" in line
    assert "start it with the PYTHONPATH that it is given" in line
    assert "without the probe" in cluster.run(STRICT, *command, env=env).finish(125).err
    assert "without the probe" in prepare(cluster, *command, env=env).finish(125).err
    assert cluster.snapshots() == before


def test_a_frameworks_library_alone_is_no_sign_of_a_lost_probe(cluster):
    prepare(cluster, "python", "-c", "import jaxlib.xla_client, time; time.sleep(1)").finish()


def test_nor_is_a_profiler_that_maps_one_to_read_its_symbols(cluster, framework):
    [library] = framework("newest").parent.glob("lib/*/site-packages/jaxlib/_jax.*so")
    code = "import mmap, sys, time; file = open(sys.argv[1]); "
    code += "kept = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); time.sleep(1)"
    script = 'python -c pass; python -I -c "$0" "$1"'

    prepare(cluster, "sh", "-c", script, code, library).finish()


def test_a_process_that_has_left_its_parent_is_still_found(cluster):
    script = "python -c pass; (setsid python -I -c 'import jax, time; time.sleep(99)' &); sleep 99"

    assert (
        "has loaded jax without the probe" in prepare(cluster, "sh", "-c", script).finish(125).err
    )


MOVES = {
    "inductor": "import torch._dynamo; os.environ['TORCHINDUCTOR_CACHE_DIR'] = kept",
    "triton": "import triton; triton.knobs.cache.dir = kept",
}


@pytest.mark.parametrize("compiler", MOVES)
def test_a_cache_outside_the_workspace(cluster, compiler):
    code = f"""import os, runpy, sys
if kept := os.getenv("KEPT"):
    {MOVES[compiler]}
    runpy.run_path("{WORKLOADS}/compilers.py")"""
    command, env = ("python", "-c", code, compiler), {"KEPT": str(cluster.shared / "kept")}
    prepare(cluster, *command).finish()

    ordinary = cluster.run(*command, env=env)
    assert ordinary.result["result"] == 32
    [line] = ordinary.report["warnings"]
    assert f"{compiler} uses a cache outside the workspace ({env['KEPT']})" in line
    # That cache is now warm, so no hook would see a compile.
    for job in (prepare(cluster, *command, env=env), cluster.run(STRICT, *command, env=env)):
        assert "outside the workspace" in job.finish(125).err


def test_a_threshold_that_keeps_jax_from_caching_is_named(cluster):
    code = """import jax
jax.config.update("jax_persistent_cache_min_compile_time_secs", 60)
jax.jit(lambda x: x * 2)(3.0)"""

    job = prepare(cluster, "python", "-c", code).finish(125)

    assert "since jax_persistent_cache_min_compile_time_secs is 60" in job.err


STALLING = """#!/bin/sh
case " $* " in *" -c "*) [ -z "$STALL" ] || { touch "$STALL"; sleep 600; } ;; esac
exec g++ "$@"
"""
BUILD = """import ctypes, os
from torch.utils.cpp_extension import load
print(os.getpid(), flush=True)
path = load("answer", ["answer.cpp"], build_directory=os.getenv("BUILD"), is_python_module=False)
print(ctypes.CDLL(path).answer())
"""


def build_behind(number, cluster, programs, go):
    """An extension's answer, on a host where another run's build of it has had that signal."""
    (cluster.shared / "answer.cpp").write_text('extern "C" int answer() { return 7; }')
    (compiler := cluster.shared / "c++").write_text(STALLING)
    compiler.chmod(0o755)
    cluster.env["CXX"] = str(compiler)
    command = programs / "python", "-c", BUILD
    options = {"on": cluster.host(), "cwd": cluster.shared}
    first = cluster.run(*command, env={"STALL": str(go)}, start_new_session=True, **options)
    until(go.exists, 300)
    os.killpg(first.process.pid, number)
    return cluster.run(*command, **options).finish(timeout=300).result


@pytest.mark.parametrize("environment", ["vllm", "newest"])
def test_a_killed_build_in_the_users_own_folder_does_not_hang_the_next(
    cluster, framework, environment, go
):
    (cluster.shared / "build").mkdir()
    cluster.env["BUILD"] = str(cluster.shared / "build")

    assert build_behind(signal.SIGKILL, cluster, framework(environment), go) == 7


def test_a_stopped_build_of_an_extension_holds_up_no_run_on_its_host(cluster, framework, go):
    assert build_behind(signal.SIGSTOP, cluster, framework("vllm"), go) == 7
