"""Every hook of the real frameworks meets a change upstream: see `workloads/drift`."""

import json

import pytest

from cluster import WARMSTART, WORKLOADS
from serving import Server

CHANGES = ["renamed", "parameter", "result"]
COMPILERS = ["inductor", "triton", "triton_launcher", "autotuning", "extension", "jax", "numba"]
# They promise no type, and only a GPU, a model, a C++ build or a user can call them.
NEVER_CALLED = {
    "llvmlite.binding.options.set_option",
    "torch._inductor.codegen.triton.TritonScheduling.define_kernel",
    "torch._inductor.runtime.triton_heuristics.CachingAutotuner._coordinate_descent_tuning",
    "torch._inductor.runtime.triton_heuristics.CachingAutotuner.autotune_to_one_config",
    "torch._inductor.runtime.triton_heuristics.CachingAutotuner.bench",
    "triton.runtime.build._compile_so",
    "triton.runtime.build.compile_module_from_src",
    "torch._inductor.select_algorithm.AlgorithmSelectorCache.benchmark",
    "torch.utils.cpp_extension._get_exec_path",
    "torch.utils.cpp_extension._import_module_from_library",
    "vllm.compilation.backends.VllmBackend.__call__",
}


@pytest.fixture(params=CHANGES)
def drifted(request, cluster):
    """Gives the targets that have been changed so far."""
    file = cluster.shared / "drifted"
    cluster.env |= {"PYTHONPATH": str(WORKLOADS / "drift"), "JAX_PLATFORMS": "cpu"}
    cluster.env |= {"DRIFT": request.param, "DRIFTED": str(file)}
    return lambda: set(file.read_text().split())


def findings(cluster, programs):
    cluster.env["PATH"] = f"{programs}:{cluster.env['PATH']}"
    job = cluster.start([WARMSTART, "doctor", "--json", "python"])
    job.process.wait()
    return [each for each in json.loads(job.out) if each["check"] == "probe"]


@pytest.mark.parametrize("environment", ["vllm", "newest", "gpu"])
def test_every_hook_fits_the_versions_that_are_tested(cluster, framework, environment):
    assert [each["status"] for each in findings(cluster, framework(environment))] == ["ok"]


@pytest.mark.parametrize("environment", ["newest", pytest.param("vllm", marks=pytest.mark.long)])
def test_doctor_names_each_changed_target(cluster, framework, drifted, environment):
    said = " ".join(each["detail"] for each in findings(cluster, framework(environment)))

    unnamed = drifted() - set(said.split())
    assert len(drifted()) > 35
    assert unnamed <= (NEVER_CALLED if cluster.env["DRIFT"] == "result" else set())
    assert "cannot compile" not in said


@pytest.mark.long
def test_an_ordinary_run_gives_the_right_output(cluster, framework, drifted):
    cluster.env["PATH"] = f"{framework('newest')}:{cluster.env['PATH']}"
    script = f"for name in {' '.join(COMPILERS)}; do python {WORKLOADS}/compilers.py $name; done"
    host = cluster.host()

    for _ in ("cold", "warm"):
        job = cluster.run("sh", "-ec", script, on=host).finish()
        assert [json.loads(line)["result"] for line in job.out.splitlines()] == [32] * 7
        assert "Traceback" not in job.err
    assert len(drifted()) > 30


def test_outlines_still_has_a_cache(cluster, framework, drifted):
    cluster.env["PYTHONPATH"] += f":{framework('outlines-1').parent}"

    job = cluster.run(framework("vllm") / "python", WORKLOADS / "grammar.py")

    assert job.result == {"computed": 1, "allowed": [2, 3]}
    assert "cannot hook outlines.caching.get_cache" in job.err
    assert "outlines.caching.get_cache" in drifted()


@pytest.mark.long
def test_an_ordinary_vllm_gives_the_right_answer(cluster, framework, drifted):
    framework("vllm")
    server = Server(cluster, [WARMSTART, "run", "--"])

    assert "Paris" in server.complete()
    assert "vllm.compilation.decorators._try_load_aot_compiled_fn" in drifted()
    assert server.job.stop() == 0


@pytest.mark.parametrize("drifted", ["renamed"], indirect=True)
def test_a_rename_cannot_blind_a_strict_run(cluster, framework, drifted):
    command = framework("newest") / "python", WORKLOADS / "compilers.py", "jax"
    cluster.start([WARMSTART, "compile", *command], env={"PYTHONPATH": ""}).finish()

    job = cluster.run("--error-on-compile", *command, env={"SIZE": "32"}).finish(125)

    assert "cannot hook jax._src." in job.err
    assert job.out == ""
