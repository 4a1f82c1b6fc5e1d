import os
import re
import signal
import sys

import pytest

from cluster import WARMSTART, WORKLOADS

TOY = f"sys.argv[1:] = []; runpy.run_path({str(WORKLOADS / 'toy.py')!r})"


@pytest.fixture
def script(cluster):
    def start(body=TOY, arguments="", *, before="", prefix=(), **options):
        path = cluster.shared / "script.py"
        path.write_text(
            f"import os, runpy, subprocess, sys, warmstart\n{before}\n"
            f"with warmstart.activate({arguments}):\n    {body}\n"
        )
        return cluster.start([*prefix, sys.executable, path], **options)

    return start


def test_of_three_that_start_together_one_compiles(cluster, script, go):
    env = {"TOY_HOLD_START": str(go), "TOY_SECONDS": "1"}
    jobs = [script(env=env).says("holding") for _ in range(3)]
    go.touch()

    assert sorted(job.result["compiled"] for job in jobs) == [[], [], ["main"]]
    assert len(cluster.snapshots()) == 1


def test_the_arguments_are_those_of_run(cluster, script):
    other = cluster.shared / "a store; $(x)"

    job = script(arguments=f"store={str(other)!r}, key={{'model': 7}}, wait=0").finish()

    assert (job.report["store"], job.report["factors"]["key:model"]) == (str(other), "7")
    assert list(other.glob("v1/snapshots/*/*"))
    assert "'soon' is not a number of seconds" in script(arguments="wait='soon'").finish(1).err


def test_child_processes_are_covered(script):
    body = f"subprocess.run([sys.executable, {str(WORKLOADS / 'toy.py')!r}], check=True)"
    assert [script(body).result["compiled"] for _ in range(2)] == [["main"], []]


def test_afterwards_the_environment_is_as_it_was_and_it_can_begin_again(cluster):
    code = """
import os, warmstart
before = dict(os.environ)
for key in "ab":
    with warmstart.activate(key={"k": key}), warmstart.activate():
        print(os.environ["TRITON_CACHE_DIR"])
    assert os.environ == before
"""
    assert len(set(cluster.start([sys.executable, "-c", code]).finish().out.split())) == 2


@pytest.mark.parametrize(
    "use",
    [
        "@warmstart.activate()\ndef main(): toy()\nmain(); main()",
        "with contextlib.ExitStack() as stack: stack.enter_context(warmstart.activate()); toy()",
        "block = warmstart.activate(); block.__enter__(); toy(); block.__exit__(None, None, None)",
        "warmstart.activate().start(); toy()",
        "warmstart.activate().start(); os.fork() or sys.exit(); os.wait(); toy()",
    ],
)
def test_in_each_way_to_use_it_all_is_published_when_the_program_ends(cluster, use):
    code = "import contextlib, os, runpy, sys, warmstart\n"
    code += f"def toy():\n  with contextlib.suppress(SystemExit): {TOY}\n{use}"

    job = cluster.start([sys.executable, "-c", code]).finish()

    assert len(cluster.snapshots()) == 1
    assert "has done nothing" not in job.err


@pytest.mark.parametrize("use", ["warmstart.activate()", "kept = warmstart.activate()"])
def test_one_that_is_never_entered_says_so(cluster, use):
    job = cluster.start([sys.executable, "-c", f"import warmstart; {use}"]).finish()
    assert job.err.count("activate() has done nothing") == 1


def test_an_exception_keeps_what_was_compiled(script):
    script(env={"TOY_STATUS": "3"}).finish(3)
    assert script().result["compiled"] == []


def test_a_kill_frees_the_lease(script, go):
    builder = script(env={"TOY_HOLD": str(go), "TOY_MARK": "dead"}).says("holding")
    waiter = script().says("waiting for")

    builder.process.kill()

    assert waiter.result["code"] == {"main": "plain code"}


def test_a_strict_block_needs_what_its_message_says_to_compile(cluster, script):
    strict = {"WARMSTART_ERROR_ON_COMPILE": "1"}
    advice = script(env=strict).finish(1).err.rpartition("make one with: warmstart ")[2]

    cluster.start(["sh", "-c", f"{WARMSTART} {advice}"]).finish()

    assert script(env=strict).result["compiled"] == []
    refused = script(env=strict | {"TOY_KERNELS": "other"}).finish(123)
    refused.says("refused to compile toy kernel other")


NO_SUPERVISOR = [
    pytest.param("sys.executable = '/nowhere'", id="it cannot start"),
    pytest.param("sys.executable = '/bin/false'", id="it dies as it starts"),
    pytest.param("os.system('mount -t tmpfs tmpfs /proc')", id="it cannot make a key"),
]


@pytest.mark.parametrize("before", NO_SUPERVISOR)
def test_without_a_supervisor_an_ordinary_block_runs(script, before):
    job = script("print('ran')", before=before, env={"WARMSTART_OFFLINE": "no"}).finish()

    assert (job.out, job.err.count("\n")) == ("ran\n", 1)
    assert job.err.endswith("; running without a shared cache\n")


@pytest.mark.parametrize("before", NO_SUPERVISOR)
def test_without_a_supervisor_a_block_with_a_guarantee_does_not(script, before):
    for arguments, env in [
        ("on_compile='error'", {}),
        ("offline=True", {}),
        ("", {"WARMSTART_ERROR_ON_COMPILE": "1"}),
    ]:
        job = script("print('ran')", arguments, before=before, env=env).finish(1)
        assert (job.out, "RuntimeError: warmstart: " in job.err) == ("", True)


def test_a_block_outlives_its_supervisor(script, go):
    builder = script(env={"TOY_HOLD": str(go)}).says("holding")
    holder = re.search(r"waiting for process (\d+)", script().says("which is compiling").err)
    os.kill(int(holder[1]), signal.SIGKILL)
    go.touch()

    assert builder.result["compiled"] == ["main"]
    assert builder.err.endswith("the supervisor has died; what was compiled may not be published\n")


def test_what_the_supervisor_was_asked_decides_whether_its_death_is_an_error(cluster, script):
    log = cluster.env["WARMSTART_DEBUG_LOG"] = str(cluster.shared / "log")
    kill = f"os.kill(int(open({log!r}).readlines()[-1].split()[1]), 9)"
    late = script(f"os.environ['WARMSTART_OFFLINE'] = '1'; {kill}")
    assert "the supervisor has died;" in late.finish().err

    (config := cluster.shared / "warmstart.toml").write_text("offline = true")
    job = script(kill, env={"WARMSTART_CONFIG": str(config)}).finish(1)
    assert "RuntimeError: warmstart: the supervisor has died" in job.err


def test_the_programs_pythonpath_is_not_the_supervisors(script, site):
    site({"click.py": "raise ImportError('another click')"})
    assert script().finish().report["published"]


def test_under_run_it_does_nothing(script):
    job = script(arguments="key={'a': 'b'}", prefix=[WARMSTART, "run"]).finish()
    assert (job.report["outcome"], "key:a" in job.report["factors"]) == ("compiled", False)


def test_too_late_it_says_so(script, site):
    site({"outlines/__init__.py": ""})
    assert "came too late for outlines" in script(before="import outlines").finish().err

    strict = script(before="import outlines", env={"WARMSTART_ON_COMPILE": "error"})
    assert "RuntimeError: activate() came too late for outlines" in strict.finish(1).err


def test_real_torch_may_be_imported_first_but_not_have_compiled(cluster, framework):
    code = """
import json, torch, torch._inductor.compile_fx, warmstart
with warmstart.activate(key={"cell": 1}):
    torch.compile(lambda x: x + 1)(torch.ones(8))
with warmstart.activate():
    print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"])
"""
    jobs = [cluster.start([framework("ray") / "python", "-c", code]).finish() for _ in range(2)]

    assert [job.result for job in jobs] == [1, 0]
    assert jobs[0].err.count("too late for what torch has compiled") == 1
    assert "in place of" not in jobs[0].err


def test_it_takes_a_set_and_a_config_file_that_has_options_for_run_alone(cluster, script):
    (file := cluster.shared / "settings.toml").write_text("[run]\nno-standby = true\nkey.a = 'b'")

    job = script(arguments=f"config={str(file)!r}, key={{'c': 1, 'd': 2}}, ignore={{'key:c'}}")

    factors = job.finish().report["factors"]
    assert [name for name in factors if name.startswith("key:")] == ["key:d"]
