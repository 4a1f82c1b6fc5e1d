"""Jobs of several runs, with the toy compiler. Each member is on a fresh host unless told."""

import itertools
import json
import shlex
import shutil
import sys
import time

import pytest

from cluster import WORKLOADS, free_port

names = (f"job-{number}" for number in itertools.count())


@pytest.fixture
def member(toy):
    def start(job, rank, *options, size=2, **more):
        more.setdefault("KERNELS", f"rank{rank}")
        return toy(f"--member={job}:{rank}/{size}", *options, **more)

    return start


@pytest.fixture
def job(cluster, member):
    """Runs all the members. As in a real job, none compiles or ends before all have got there."""

    def run(*options, name=None, size=2, hosts=None, kernels=None, status=0, **more):
        name, met, done = name or next(names), *(cluster.shared / next(names) for _ in range(2))
        holds = {"size": size, "HOLD_START": met, "HOLD_END": done, **more}
        members = [
            member(name, n, *options, on=hosts and hosts[n], **holds, **(kernels or {}).get(n, {}))
            for n in range(size)
        ]
        for file, variable in ((met, "TOY_HOLD_START"), (done, "TOY_HOLD_END")):
            for each in members:
                each.says(variable)
            file.touch()
        return [each.finish(status) for each in members]

    return run


def outcome(members):
    """Whether each compiled, and whose code it ran."""
    results = [each.finish().out.splitlines() for each in members]
    results = [json.loads(next(x for x in out if x[0] == "{")) for out in results]
    return [(bool(each["compiled"]), next(iter(each["code"].values()))[:-5]) for each in results]


def test_a_job_is_cold_and_then_warm_under_any_name(cluster, job):
    assert outcome(job(name="a", MARK="first")) == [(True, "first")] * 2
    stored = cluster.snapshots()

    for name in ("a", "a", "b"):
        assert outcome(job(name=name)) == [(False, "first")] * 2
    assert cluster.snapshots() == stored
    assert not list(cluster.store.glob("v1/leases/*"))


def test_members_never_wait_for_another_job(member, job, go):
    member("slow", 0, HOLD=go).says("holding")

    assert not any("waiting" in each.err for each in job())


def test_a_build_that_appears_while_members_start_is_taken_by_none(member, job, go):
    early = member("late", 0, HOLD_START=go, MARK="own").says("holding")
    job(MARK="other")
    late = member("late", 1, HOLD_START=go, MARK="own").says("holding")
    go.touch()

    assert outcome([early, late]) == [(True, "own")] * 2


def test_a_start_that_was_cut_short_does_not_split_the_next(member, job, go):
    member("again", 0, HOLD_START=go).says("holding").stop()
    job(MARK="built")
    second = member("again", 1, HOLD_START=go).says("starts cold")
    first = member("again", 0, HOLD_START=go).says("starts warm")
    go.touch()

    assert outcome([first, second]) == [(False, "built")] * 2


@pytest.mark.parametrize("fault", ["removed", "damaged"])
def test_without_one_part_all_are_cold_even_on_hosts_that_have_theirs(cluster, job, fault):
    hosts = [cluster.host(), cluster.host()]
    job(hosts=hosts, MARK="old")
    key = job(hosts=hosts)[1].report["key"]
    [part] = cluster.store.glob(f"v1/snapshots/{key}/*")
    part.unlink() if fault == "removed" else part.write_bytes(part.read_bytes()[:-5])

    assert outcome(job(hosts=[hosts[0], None], MARK="new")) == [(True, "new")] * 2
    assert outcome(job()) == [(False, "new")] * 2


@pytest.mark.parametrize("options", [[], ["--read-only", "--error-on-compile"]])
def test_all_take_the_newest_build_that_is_complete(cluster, job, options):
    job(MARK="old")
    old = {path: path.read_bytes() for path in cluster.snapshots()}
    for path in old:
        path.unlink()
    job(MARK="new")
    cluster.snapshots()[0].unlink()
    for path, content in old.items():
        path.write_bytes(content)

    assert outcome(job(*options)) == [(False, "old")] * 2


def test_what_one_member_adds_makes_a_new_build_and_the_old_one_goes(cluster, job):
    job()
    more = {1: {"KERNELS": "rank1 extra"}}

    assert outcome(job(kernels=more)) == [(False, "plain"), (True, "plain")]
    assert outcome(job(kernels=more)) == [(False, "plain")] * 2
    assert len(cluster.snapshots()) == 2


def test_two_cold_jobs_on_the_same_hosts_share_no_code(cluster, member, job, go):
    hosts = [cluster.host(), cluster.host()]
    first = [member("x", n, on=hosts[n], HOLD_END=go, MARK="x").says("holding") for n in (0, 1)]

    assert outcome(job(hosts=hosts, MARK="y")) == [(True, "y")] * 2
    go.touch()
    assert outcome(first) == [(True, "x")] * 2
    assert outcome(job()) == [(False, "x")] * 2


def test_a_failed_job_publishes_nothing_and_a_strict_one_is_refused(cluster, member, job):
    job(STATUS=3, status=3)

    assert cluster.snapshots() == []
    assert "--member JOB:0/2" in member("strict", 0, "--error-on-compile").finish(123).err


def test_with_no_store_all_are_cold(cluster, job):
    hosts = [cluster.host(), cluster.host()]
    job(hosts=hosts, MARK="old")

    members = job("--store=/dev/null/gone", hosts=[hosts[0], None], MARK="new")

    assert outcome(members) == [(True, "new")] * 2
    assert "members may not agree" in members[0].err


def test_members_that_never_meet_say_so(member):
    assert "1 of 2 ranks have met" in member("lonely", 0).finish().err


def test_servers_publish_when_they_are_up(member, go):
    def start(name):
        ports = free_port(), free_port()
        ready = [f"--ready=http://127.0.0.1:{port}/health" for port in ports]
        return [member(name, n, ready[n], args=["--port", ports[n]], HOLD_START=go) for n in (0, 1)]

    cold = [each.says("holding") for each in start("cold")]
    go.touch()
    for each in cold:
        each.says("published snapshot")

    for each in start("warm"):
        each.says('"compiled": []')


def test_the_next_pass_of_compile_waits_for_a_member_that_ends_late(cluster, member, go):
    late = cluster.shared / "late"
    first = member("x", 0, subcommand="compile", HOLD_START=go)
    second = member("x", 1, subcommand="compile", HOLD_START=go, HOLD_END=late)
    first.says("HOLD_START"), second.says("HOLD_START")
    go.touch()

    first.says("published snapshot")
    time.sleep(2)
    assert "pass 2" not in first.err
    late.touch()

    assert "member 0 of 2 starts warm" in first.says("starts warm").err


def test_compile_pull_and_why_know_of_members(cluster, member, job):
    assert member("x", 1, subcommand="why").finish(1)
    job()
    proofs = job(subcommand="compile")
    assert [each.report["outcome"] for each in proofs] == ["proven"] * 2
    assert member("x", 1, subcommand="why").finish().out.endswith(", proven\n")

    host = cluster.host()
    member("x", 1, subcommand="pull", on=host).finish()
    alone = member("x", 1, "--error-on-compile", "--store=/dev/null/gone", on=host)
    assert alone.result["compiled"] == []

    shutil.rmtree(cluster.store / "v1/snapshots" / proofs[0].report["key"])
    assert "another member's part" in member("x", 1, subcommand="why").finish(1).out


def test_a_node_whose_rank_is_dealt_out_later_shares_nothing(cluster):
    toy = ["sh", "-c", shlex.join([sys.executable, str(WORKLOADS / "toy.py")])]
    argv, host = [*toy, "torchrun", "--nnodes=2", "--rdzv-backend=c10d"], cluster.host()

    jobs = [cluster.run(*argv, on=host).finish() for _ in range(2)]

    assert outcome(jobs) == [(True, "plain")] * 2
    assert "put warmstart around each rank" in jobs[0].err
    assert cluster.snapshots() == []


def test_with_a_new_option_all_members_borrow_and_store_nothing(cluster, job):
    job(MARK="first")
    stored = cluster.snapshots()

    for options in ([], ["--error-on-compile"], ["--read-only"]):
        assert outcome(job(*options, args=["--size=2"])) == [(False, "first")] * 2
    assert cluster.snapshots() == stored


def test_if_one_member_cannot_borrow_none_does(cluster, job):
    job(MARK="first")
    damaged = cluster.snapshots()[0]
    damaged.write_bytes(damaged.read_bytes()[:-1])

    assert outcome(job(args=["--size=2"], MARK="own")) == [(True, "own")] * 2


def test_if_one_borrower_compiles_all_publish_parts_that_stand_alone(cluster, job):
    job(MARK="first")
    lenders, more = cluster.snapshots(), {1: {"KERNELS": "rank1 more"}}
    job(args=["--size=2"], kernels=more)
    for each in lenders:
        each.unlink()

    assert outcome(job("--no-borrow", args=["--size=2"], kernels=more)) == [(False, "first")] * 2


def test_a_script_that_gives_its_rank_only_inside_is_a_member(cluster):
    script = cluster.shared / "start.sh"
    script.write_text(
        "export RANK=$NODE WORLD_SIZE=2 MASTER_ADDR=head TOY_KERNELS=rank$NODE\n"
        f'exec {sys.executable} {WORKLOADS}/toy.py "$@"'
    )

    def start(*options, size=1):
        done, argv = cluster.shared / next(names), [*options, "sh", script, f"--size={size}"]
        envs = [{"NODE": str(node), "TOY_HOLD_END": str(done)} for node in range(2)]
        members = [cluster.run(*argv, env=env).says("holding") for env in envs]
        done.touch()
        assert [each.finish().report["factors"]["member"] for each in members] == [
            "0 of 2",
            "1 of 2",
        ]
        return [compiled for compiled, _ in outcome(members)]

    assert start() == [True, True]
    assert start("--error-on-compile") == start(size=2) == [False, False]
