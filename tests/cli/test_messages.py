"""What people read: how much is said, by which name, and whether its advice works."""

import re
import shlex
import sys

import pytest

from cluster import WARMSTART, WORKLOADS, free_port, until
from warmstart.identity.differences import Difference
from warmstart.identity.secrets import may_repeat
from warmstart.options import options_of

TOY = sys.executable, WORKLOADS / "toy.py"


def said(job):
    return [line for line in job.err.splitlines() if line.startswith("warmstart: ")]


def test_a_start_says_at_most_three_lines(toy, go):
    cold = toy(HOLD=go, KERNELS="a b c").says("holding")
    follower = toy(KERNELS="a b c").says("waiting for")
    go.touch()
    jobs = [each.finish() for each in (cold, follower)]
    jobs += [toy(KERNELS="a b c").finish(), toy(args=["--size=2"], KERNELS="a d").finish()]

    assert [len(said(job)) for job in jobs] == [2, 3, 1, 2]
    assert "compiled 3 toy kernels; published snapshot " in cold.err


def test_a_server_that_publishes_on_its_way_up_sums_that_up_once(cluster, toy, go):
    port = free_port()
    server = toy(f"--ready=http://127.0.0.1:{port}/health", args=["--port", port], HOLD_END=go)
    until(cluster.snapshots)
    assert len(said(server)) == 1

    go.touch()

    assert len(said(server.says("published snapshot"))) == 2


def test_quiet_leaves_only_warnings_and_errors(cluster, toy, prepare):
    assert [said(start("--quiet").finish()) for start in (toy, toy)] == [[], []]
    assert said(prepare("--quiet", KERNELS="more").finish()) == []
    assert "compiling locally" in toy("--quiet", "--store=/dev/null/gone").finish().err
    assert "refused" in toy("--quiet", "--error-on-compile", KERNELS="new").finish(123).err


def test_a_snapshot_has_one_name_which_every_command_prints_and_takes(cluster, toy, prepare):
    [id] = re.findall(r"snapshot (\w+) is ready", prepare("--tag=prod").finish().err)

    def output(*argv, status=0):
        job = cluster.start([WARMSTART, *argv]).finish(status)
        return job.out + job.err

    assert f"restored snapshot {id} " in toy().finish().err
    assert id in output("ls")
    assert id in output("why", *TOY)
    assert id in output("pull", *TOY)
    for name in (id, id[:6], "prod"):
        for argv in (["show"], ["verify"], ["pin"], ["copy", cluster.store, cluster.shared / name]):
            assert re.search(rf"(?m)\s{id}(?:\s|$)", output(*argv, name)), argv
        assert "no generated source" in output("decode", name, "-o", "/no/such", status=125)
    assert id in output("unpin", id)
    assert id in output("rm", id)


def test_a_miss_is_not_compared_with_an_unrelated_program(cluster, toy):
    toy().finish()
    (other := cluster.shared / "other.py").write_text("")

    refused = cluster.run("--error-on-compile", "--key=a=b", sys.executable, other).finish(123)
    why = cluster.start([WARMSTART, "why", sys.executable, other]).finish(1)

    assert "nearest" not in refused.err + why.out
    assert "nearest" in toy("--error-on-compile", "--key=a=b").finish(123).err


def test_a_suggested_command_can_be_pasted_and_mends_the_start(cluster):
    strict = "--error-on-compile", "--key=team=a b", *TOY, "--size", "it's $HOME; big"
    once = {"OMP_NUM_THREADS": "999", "MKL_DYNAMIC": "false"}
    advice = cluster.run(*strict, env=once).finish(123).err.partition("make one with: ")[2]

    path = {"PATH": f"{WARMSTART.parent}:{cluster.env['PATH']}"}
    cluster.start(["sh", "-c", advice], env=path).finish()

    assert advice.startswith("OMP_NUM_THREADS=999 MKL_DYNAMIC=false warmstart compile")
    assert cluster.run(*strict, env=once).result["compiled"] == []


@pytest.mark.parametrize(
    ("line", "is_repeated"),
    [
        ("python 'my dir/job.py'", True),
        ("uv run python job.py --input café", True),
        ("sh -c 'python job.py 9'", True),
        ("python job.py --input hunter2", False),
        ("python job.py --password café", False),
        ("python job.py --password python", False),
        ("sh -c 'python job.py hunter2'", False),
        ("sh -c 'API_KEY=python python job.py'", False),
    ],
)
def test_it_repeats_a_command_unless_a_word_may_be_secret(tmp_path, monkeypatch, line, is_repeated):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my dir").mkdir()
    for name in ("my dir/job.py", "café"):
        (tmp_path / name).touch()

    assert may_repeat(shlex.split(line)) == is_repeated


def test_it_is_not_cut_short_by_many_variables(toy, cluster):
    cluster.env |= {f"TRITON_OPTION_{number}": "1" for number in range(120)}

    advice = toy("--error-on-compile").finish(123).err

    assert "make one with this run's variables and with: warmstart compile" in advice
    assert "…" not in advice


def test_it_names_what_else_that_command_needs(cluster, toy):
    toy().finish()
    host = cluster.host(setup=f"mount --bind -o ro {cluster.store} {cluster.store}")

    job = cluster.run(
        "--error-on-compile", "--no-borrow", *TOY, on=host, env={"CXXFLAGS": "-O1 -g"}
    )

    assert "where the store is writable, with this run's CXXFLAGS and with: " in job.finish(123).err


@pytest.mark.parametrize("argument", ["two\nlines", "long " * 400, "--api-key=sk-0123456789abcdef"])
def test_a_command_that_could_not_be_pasted_is_not_repeated(cluster, argument):
    [line] = said(cluster.run("--error-on-compile", *TOY, argument).finish(123))
    assert line.endswith(" --` and your command")
    assert shlex.split(line.split("`")[1])[:2] == ["warmstart", "compile"]


def test_no_line_is_too_long_to_read(toy):
    toy().finish()
    job = toy("--error-on-compile", KERNELS="k" * 200, args=["--size", "x " * 900]).finish(123)
    assert max(map(len, said(job))) < 720


@pytest.mark.parametrize(
    ("difference", "text"),
    [
        (("threads", "2", "1"), "CPU threads (built for 2, and this run has 1)"),
        (("command", f"run {'x' * 80} a", f"run {'x' * 80} b"), "command … a → … b"),
        (("compiler:nvcc", "13.0", f"13.0 via #{'0' * 32}"), "compiler nvcc 13.0 → 13.0 (wrapped)"),
    ],
)
def test_a_difference_reads_plainly(difference, text):
    assert str(Difference(*difference)) == text


def test_stats_says_where_the_counts_of_read_only_runs_are(cluster, toy):
    toy().finish()
    toy("--read-only", on=(host := cluster.host())).finish()

    assert "`warmstart stats --host`" in cluster.start([WARMSTART, "stats"]).finish().err
    assert "hits\t1" in cluster.start([WARMSTART, "stats", "--host"], on=host).finish().out


def test_help_has_every_option_once_and_the_common_ones_first(cluster):
    text = cluster.start([WARMSTART, "run", "--help"]).finish().out
    listed = re.findall(r"(?m)^  --([\w-]+)", text)

    assert sorted(listed) == sorted(["config", *(each.name for each in options_of("run"))])
    assert text.index("Common:") < text.index("--store PATH") < text.index("Speed-ups:")
