"""A launcher's command gets what the plain command does. The toy stands in for `vllm serve`."""

import json
import shlex
import sys
import venv

import pytest

from cluster import WARMSTART, WORKLOADS, free_port

STRICT = "--error-on-compile"
SERVE = 'vllm serve model --host 127.0.0.1 --port "$PORT"'
VLLM = f"""import os, runpy, sys
sys.argv[1:] = ["--port", os.environ["PORT"]] * ("SERVES" in os.environ)
runpy.run_path({str(WORKLOADS / "toy.py")!r})
"""
DEEP_GEMM = """import os, pathlib
from _warmstart_probe import supervisor
supervisor.await_restore()
kernel = pathlib.Path(os.environ["DG_JIT_CACHE_DIR"], "cache/gemm/kernel.cubin")
print(kernel.exists())
kernel.parent.mkdir(parents=True, exist_ok=True), kernel.touch()
"""


@pytest.fixture
def project(cluster):
    """A folder with a model, and an environment that is on no PATH."""
    folder = cluster.shared / "project"
    venv.create(folder / "env", symlinks=True)
    (folder / "env/bin/vllm").write_text(f"#!{folder}/env/bin/python\n{VLLM}")
    (folder / "env/bin/vllm").chmod(0o755)
    (folder / "model").mkdir()
    (folder / "model/config.json").write_text("{}")
    (folder / "start.sh").write_text(f'cd {folder}\n. env/bin/activate\nexec {SERVE} "$@"\n')
    (folder / "Makefile").write_text(f"serve:\n\t@env/bin/{SERVE.replace('$', '$$')} $(MORE)\n")
    cluster.env["PORT"] = str(free_port())
    return folder


@pytest.fixture
def start(cluster, project):
    def start(words, line, **more):
        argv = shlex.split(line.replace("$PORT", cluster.env["PORT"]))
        return cluster.start([WARMSTART, *words.split(), "--", *argv], cwd=project, **more)

    return start


def install(project, name):
    [site] = project.glob("env/lib/*/site-packages")
    (site / f"{name}.dist-info").mkdir()


LAUNCHERS = ["sh -c 'env/bin/vllm serve model --port $PORT'", "bash start.sh", "make"]


@pytest.mark.needs("make")
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_compile_warms_it_up_and_ends_it(start, launcher):
    job = start("compile", launcher, env={"SERVES": "1"}).finish()
    assert job.report["outcome"] == "proven"
    assert [each["what"] for each in job.report["compiles"]] == ["kernel main", "kernel sampler"]


@pytest.mark.needs("make")
@pytest.mark.parametrize("launcher", [*LAUNCHERS, f"env A=1 env/bin/{SERVE}"])
def test_a_strict_run_starts_from_the_plain_commands_snapshot(start, launcher):
    start("compile", f"env/bin/{SERVE} --seed 1").finish()
    assert start(f"run {STRICT}", launcher).result["compiled"] == []


def test_its_own_arguments_and_files_decide_whether_that_fits(project, start):
    start("compile", f"env/bin/{SERVE}").finish()

    other = start(f"run {STRICT}", "bash start.sh --dtype half").finish(123)
    (project / "model/config.json").write_text('{"layers": 2}')
    edited = start(f"run {STRICT}", "bash start.sh").finish(123)

    assert (other.out, edited.out) == ("", "")
    assert "differs in: --dtype (none) → half; make one with" in other.err
    assert "differs in: model config.json changed" in edited.err


def test_another_model_still_borrows_kernels_also_of_a_cache_with_no_hook(project, start):
    (project / "env/bin/vllm").write_text(f"#!{project}/env/bin/python\n{DEEP_GEMM}{VLLM}")
    start("run", f"env/bin/{SERVE}").finish()

    job = start("run", "env/bin/vllm serve another/model --max-model-len 9").finish()

    assert job.out.splitlines() == ["True", '{"compiled": [], "code": {"main": "plain code"}}']
    assert "borrowed deep-gemm, triton from" in job.err


def test_with_an_empty_store_a_strict_run_starts_no_launcher(start):
    assert start(f"run {STRICT}", "sh -c 'echo started'").finish(123).out == ""


def test_a_step_before_the_server_changes_nothing(project, start):
    check = "env/bin/python -c 'from _warmstart_probe import supervisor'"
    (project / "steps.sh").write_text(f"{check}\nenv/bin/{SERVE}\n")
    start("compile", "sh steps.sh", env={"SERVES": "1"}).finish()

    assert start(f"run {STRICT}", f"env/bin/{SERVE}").result["compiled"] == []
    assert start(f"run {STRICT}", "env A=1 sh steps.sh").result["compiled"] == []


def test_offline_it_needs_its_model(cluster, start):
    env = {"HF_HOME": str(cluster.shared / "hub")}
    job = start("run --offline", "sh -c 'env/bin/vllm serve some/model'", env=env).finish(125)
    assert (job.out, "some/model is not on this host" in job.err) == ("", True)


@pytest.mark.needs("make")
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_why_pull_and_a_strict_run_agree_as_its_environment_changes(
    cluster, project, start, launcher
):
    def statuses():
        return [start(words, launcher).process.wait() for words in ("why", "pull", f"run {STRICT}")]

    install(project, "triton-3.8.0")
    start("compile", launcher).finish()
    assert start("why", launcher).finish().out.startswith("hit: ")

    install(project, "idna-3.0")
    assert start("why", launcher).finish().out.endswith("  idna (none) → 3.0\n")
    assert statuses() == [0, 0, 0]

    install(project, "triton-3.7.0")
    assert statuses()[::2] == [1, 123]


def test_why_reads_a_new_option_in_a_script_and_starts_nothing(project, start):
    start("compile", "bash start.sh").finish()
    script = project / "start.sh"
    script.write_text(f"touch {project}/ran\n{script.read_text()}")

    start("why", "bash start.sh --seed 3").finish(0)
    assert "--dtype (none) → half" in start("why", "bash start.sh --dtype half").finish(1).out
    assert not (project / "ran").exists()


@pytest.mark.needs("make")
def test_doctor_tries_the_launchers_python_or_says_that_it_cannot(project, start):
    def probes(launcher):
        findings = json.loads(start("doctor --json", launcher).finish().out)
        return [each["detail"] for each in findings if each["check"] == "probe"]

    assert probes("bash start.sh") == [f"{project}/env/bin/python has no framework"]
    assert probes("make")[0].startswith("cannot tell which Python make starts")
    start("run", "make").finish()
    assert probes("make") == [f"{project}/env/bin/python3 has no framework"]


def test_ranks_that_one_script_starts_are_one_run(cluster):
    toy = f"WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 {sys.executable} {WORKLOADS}/toy.py"
    job = cluster.run("sh", "-c", f"RANK=0 {toy} & RANK=1 {toy}; wait").finish()
    assert ("member" in job.report["factors"], job.report["warnings"]) == (False, [])


def variant(cluster, number, *options, subcommand="run", **variables):
    line = f"TRITON_FOO=$X exec {sys.executable} {WORKLOADS}/toy.py"
    env = {"X": str(number), "TOY_HASHED": "1", "TOY_MARK": str(number), **variables}
    return cluster.start([WARMSTART, subcommand, *options, "sh", "-c", line], env=env)


def test_a_variant_never_gets_another_variants_code(cluster):
    variant(cluster, 1, subcommand="compile").finish()

    assert variant(cluster, 2, STRICT).finish(123)
    assert [variant(cluster, n).result["code"]["main"] for n in (2, 1)] == ["2 code", "1 code"]


def test_each_variant_compiles_once(cluster):
    def one_round():
        return [variant(cluster, n, TOY_KERNELS=f"k{n}").result["compiled"] for n in (1, 2, 3)]

    assert [one_round(), one_round()] == [[["k1"], ["k2"], ["k3"]], [[], [], []]]


def test_a_warm_start_asks_the_store_no_more_for_more_pythons(cluster):
    def requests(count):
        line = f"for n in $(seq $N); do {sys.executable} {WORKLOADS}/toy.py --size $n; done"
        job = cluster.run("sh", "-c", line, env={"N": str(count)}).finish()
        return job.report["store_requests"], len(job.report["compiles"])

    assert requests(2)[1] == 1
    assert requests(10) == requests(1)


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run(toy, env=os.environ | dict(TRITON_FOO=n, TOY_MARK=n))",
        "os.system(f'TRITON_FOO={n} TOY_MARK={n} ' + ' '.join(toy))",
    ],
)
def test_nor_does_a_child_that_a_program_gives_other_variables(cluster, site, start):
    site({"sglang.py": ""})
    code = f"import os, subprocess, sys, sglang; toy = [sys.executable, '{WORKLOADS}/toy.py']\n"

    job = cluster.run(sys.executable, "-c", f"{code}for n in '121': {start}").finish()

    results = [json.loads(line) for line in job.out.splitlines()]
    assert [each["code"]["main"] for each in results] == ["1 code", "2 code", "1 code"]


def test_pull_fails_if_the_snapshot_is_another_variants(cluster):
    def start(subcommand, value):
        toy = f"TRITON_FOO={value}", sys.executable, WORKLOADS / "toy.py"
        return cluster.start([WARMSTART, subcommand, "env", *toy]).process.wait()

    assert [start("run", "fast"), start("pull", "fast"), start("pull", "exact")] == [0, 0, 125]
