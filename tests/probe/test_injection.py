"""The probe in a real process, beside small packages that stand in for frameworks."""

import json
import sys

from cluster import WARMSTART
from warmstart.probe.catalogue import ALWAYS_MOVED


def python(cluster, code, **options):
    return cluster.run(sys.executable, "-c", code, **options).finish()


def test_an_existing_sitecustomize_still_runs(cluster, site):
    site({"sitecustomize.py": "print('theirs'); mark = 7"})

    job = python(cluster, "import sitecustomize, _warmstart_probe; print(sitecustomize.mark)")

    assert (job.out, job.err) == ("theirs\n7\n", "")


def test_every_cache_is_in_the_workspace_whatever_the_user_set(cluster):
    shared = dict.fromkeys(ALWAYS_MOVED, "/mnt/shared")

    job = python(cluster, "import json, os; print(json.dumps({**os.environ}))", env=shared)

    assert all(job.result[name].startswith(job.report["workspace"] + "/") for name in shared)
    [line] = job.err.splitlines()
    assert "in place of VLLM_CACHE_ROOT=/mnt/shared" in line


def test_a_variable_that_the_program_sets_is_overridden_too(cluster, site):
    site({"sglang/__init__.py": "import os; print(os.environ['SGLANG_CACHE_DIR'])"})

    job = python(cluster, "import os; os.environ['SGLANG_CACHE_DIR'] = '/mnt/x'; import sglang")

    assert job.out == f"{job.report['workspace']}/cache/sglang\n"
    assert "in place of SGLANG_CACHE_DIR=/mnt/x" in job.err


def test_a_moved_function_or_module_is_a_warning(cluster, site):
    site({"torch/__init__.py": "", "torch/_inductor/compile_fx.py": "print('imported')"})

    job = python(cluster, "import torch._inductor.compile_fx as m; print(type(m.__loader__))")

    assert job.out == "imported\n<class '_frozen_importlib_external.SourceFileLoader'>\n"
    assert "cannot hook torch._inductor.compile_fx.fx_codegen_and_compile" in job.err
    assert "cannot hook torch._inductor.cpp_builder.CppBuilder.build" in job.err


def test_an_import_goes_on_when_the_probes_files_are_gone(cluster, site):
    site({"sglang/__init__.py": "print('imported')"})
    code = "import _warmstart_probe as probe; probe.__path__[:] = []; import sglang"

    job = python(cluster, code)
    proof = cluster.start([WARMSTART, "compile", sys.executable, "-c", code]).finish(125)

    trouble = "warmstart: cannot hook sglang here (the probe raised ImportError)"
    assert job.err == f"{trouble}; what this run compiles is not shared\n"
    assert (job.out, proof.out, trouble in proof.err) == ("imported\n", "", True)


def test_the_probe_imports_only_the_standard_library(cluster, site):
    site({"torch/__init__.py": "", "vllm/__init__.py": ""})
    code = "import sys; old = {*sys.modules}; import torch, vllm; new = {*sys.modules} - old"

    job = python(cluster, f"{code}; import json; print(json.dumps([*new]))")

    packages = {name.partition(".")[0] for name in json.loads(job.out)}
    assert packages - sys.stdlib_module_names == {"torch", "vllm", "_warmstart_probe"}


def test_a_deep_work_directory_still_has_a_channel(cluster, toy):
    deep = cluster.shared / ("deep directory " * 10)
    assert toy("--work-dir", deep).finish().report["outcome"] == "compiled"
