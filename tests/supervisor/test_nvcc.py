"""A library that starts nvcc from C++, as DeepGEMM does. Here both are toys; the real ones are in
`real/test_gpu_compilers.py`.
"""

import shutil
import sys

import pytest

from cluster import WARMSTART, until
from warmstart.supervisor.sealing import MOMENT

NVCC = """#!/bin/sh
[ "$1" != --version ] || exec echo "Cuda compilation tools, release 13.0"
echo "$1" >>"$RUNS"
printf half >"$4"
[ -z "$HOLD" ] || until [ -e "$HOLD" ]; do sleep 0.02; done
! grep -q error "$1" || { echo "one error"; exit 2; }
cat "$1" "$HEADER" >"$4"
[ "$5" != -MD ] || echo "$4 : $1 $HEADER" >"$7"
"""
LIBRARY = """
import json, os, pathlib, subprocess, tempfile
if "PREFERRED" in os.environ:
    from _warmstart_probe import catalogue
    catalogue.confine()  # as the import of torch does
    os.environ.setdefault("DG_JIT_NVCC_COMPILER", os.environ["PREFERRED"])
import deep_gemm
root, code = pathlib.Path(os.environ["DG_JIT_CACHE_DIR"]), {}
for name in os.environ.get("KERNELS", "gemm").split():
    entry = root / "cache" / (name + pathlib.Path(os.environ["HEADER"]).read_text())
    if not entry.exists():
        for folder in ("tmp", "cache"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        draft = pathlib.Path(tempfile.mkdtemp(dir=root / "tmp"))
        (draft / "kernel.cu").write_text(f"&{name}<1>")
        words = [draft / "kernel.cu", "--cubin", "--output-file", draft / "kernel.cubin"]
        if status := subprocess.run([os.environ["DG_JIT_NVCC_COMPILER"], *words]).returncode:
            raise SystemExit(status)
        subprocess.run(["mv", "-T", draft, entry], stderr=subprocess.DEVNULL)
    code[name] = (entry / "kernel.cubin").read_text()
print(json.dumps(code))
"""
BUILT = {"gemm": "&gemm<1>v1"}


@pytest.fixture
def runs(cluster):
    """How often nvcc has compiled."""
    (nvcc := cluster.shared / "cuda/bin/nvcc").parent.mkdir(parents=True)
    nvcc.write_text(NVCC)
    nvcc.chmod(0o755)
    (log := cluster.shared / "runs").touch()
    (header := cluster.shared / "header").write_text("v1")
    (cluster.shared / "library.py").write_text(LIBRARY)
    (cluster.shared / "deep_gemm.py").touch()
    cluster.env |= {"CUDA_HOME": str(nvcc.parent.parent), "RUNS": str(log), "HEADER": str(header)}
    return lambda: len(log.read_text().splitlines())


@pytest.fixture
def start(cluster, runs):
    def start(*options, subcommand="run", on=None, ranks=1, **env):
        command = [sys.executable, cluster.shared / "library.py"]
        if ranks > 1:
            command = ["sh", "-c", '"$@" & ' * ranks + "wait", "sh", *command]
        return cluster.start([WARMSTART, subcommand, *options, "--", *command], on=on, env=env)

    return start


def test_of_three_runs_on_two_hosts_one_starts_nvcc(cluster, start, runs, go):
    first, second = cluster.host(), cluster.host()
    builder = start(on=first, HOLD=str(go))
    until(runs)
    followers = [start(on=host).says("waiting for") for host in (first, second)]

    go.touch()

    assert [job.result for job in (builder, *followers)] == [BUILT] * 3
    assert runs() == 1
    assert [job.report["outcome"] for job in followers] == ["warm"] * 2
    assert [job.report["warnings"] for job in (builder, *followers)] == [[]] * 3


def test_the_ranks_of_a_run_start_it_once_for_each_kernel(start, runs):
    start(ranks=4, KERNELS="one two three").finish()
    assert runs() == 3


def test_a_strict_run_stops_before_it_starts(start, runs):
    start(subcommand="compile").finish()

    assert start("--error-on-compile").result == BUILT
    refused = start("--error-on-compile", KERNELS="new").finish(123)

    assert "refused to compile deep-gemm kernel new" in refused.err
    assert runs() == 1


def test_an_edited_header_is_compiled(cluster, start):
    start().finish()
    (cluster.shared / "header").write_text("v2")
    assert start().result == {"gemm": "&gemm<1>v2"}


def test_its_failure_reaches_the_library(start):
    assert start(KERNELS="error").finish(2).out == "one error\n"


@pytest.mark.parametrize("variable", ["DG_JIT_NVCC_COMPILER", "PREFERRED"])
def test_the_users_or_the_programs_own_nvcc_is_the_one_that_runs(cluster, start, runs, variable):
    usual, own = cluster.shared / "cuda/bin/nvcc", cluster.shared / "my nvcc"
    shutil.copy(usual, own)
    usual.write_text("#!/bin/sh\nexit 1")

    job = start(**{variable: str(own)})

    assert (job.result, runs()) == (BUILT, 1)
    assert job.report["compiles"][0]["what"].startswith("kernel gemm")


def test_with_no_nvcc_the_library_is_told_of_none(cluster, runs):
    code = "import deep_gemm, os; print(os.environ.get('DG_JIT_NVCC_COMPILER'))"
    (cluster.shared / "cuda/bin/nvcc").unlink()
    assert cluster.run(sys.executable, "-c", code, cwd=cluster.shared).finish().out == "None\n"


@pytest.mark.parametrize(
    "draft",
    [
        "$DG_JIT_CACHE_DIR/tmp/1234/kernel.cubin",
        "$TRTLLM_DG_CACHE_DIR/tmp/gemm_1234/nvcc_kernel.cubin",
        "$HUMMING_CACHE_DIR/1234/kernel_tmp.cubin",
    ],
)
def test_no_draft_is_sealed(cluster, draft):
    """A draft is there throughout a pause, in which the run seals, and is then renamed."""
    script = f"""mkdir -p $(dirname {draft}); touch {draft}; "$@"; sleep {2 * MOMENT}; rm {draft}"""
    toy = [sys.executable, cluster.shared / "toy.py"]
    toy[1].write_text(
        "import os, pathlib\nfrom _warmstart_probe import supervisor\n"
        "with supervisor.compiling('toy', 'kernel main'):\n"
        "    pathlib.Path(os.environ['TRITON_CACHE_DIR'], 'toy').mkdir(parents=True)\n"
        "    pathlib.Path(os.environ['TRITON_CACHE_DIR'], 'toy/main').touch()\n"
    )

    job = cluster.run("sh", "-c", script, "sh", *toy).finish()

    assert [each["files"] for each in job.report["published"]] == [1]
    assert job.report["warnings"] == []
