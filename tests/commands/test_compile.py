import json
import signal
import sys

import pytest

from cluster import WARMSTART, WORKLOADS, free_port
from warmstart.snapshot.stored import Snapshots
from warmstart.store import open_store


def manifests(cluster):
    of_each_key = [
        Snapshots(open_store(str(cluster.store)), p.name)
        for p in cluster.store.glob("v1/snapshots/*")
    ]
    return [
        snapshots.open(snapshot).manifest
        for snapshots in of_each_key
        for snapshot in snapshots.list()
    ]


def passes(job):
    return [json.loads(line)["compiled"] for line in job.out.splitlines() if line.startswith("{")]


@pytest.fixture
def server():
    port = free_port()
    return ["--ready", f"http://127.0.0.1:{port}/health"], ["--port", port, "--api-key", "secret"]


def test_it_builds_restarts_and_marks_the_snapshot_proven(cluster, prepare):
    job = prepare().finish()

    assert passes(job) == [["main"], []]
    assert [manifest.proven for manifest in manifests(cluster)] == [True]
    assert job.report["outcome"] == "proven"


def test_it_starts_from_an_existing_snapshot_unless_forced(cluster, toy, prepare):
    toy(MARK="old").finish()

    assert passes(prepare().finish()) == [[]]
    before = cluster.snapshots()
    assert passes(prepare().finish()) == [[]]
    assert cluster.snapshots() == before
    assert passes(prepare("--force", MARK="new").finish()) == [["main"], []]
    assert toy("--error-on-compile").result["code"] == {"main": "new code"}


def test_a_restart_has_nothing_but_the_snapshot(cluster, site):
    """What never enters a snapshot must not make a pass look settled."""
    script = """
import os, pathlib
from _warmstart_probe import supervisor
path = pathlib.Path(os.environ["TRITON_CACHE_DIR"], "kernels.db")
if not supervisor.look_up(path.exists):
    with supervisor.compiling("toy", "kernel in-a-database"):
        path.parent.mkdir(exist_ok=True), path.touch()
"""
    job = cluster.start([WARMSTART, "compile", sys.executable, "-c", script]).finish(125)
    assert "pass 3 still compiled toy kernel in-a-database" in job.err


def test_work_that_never_settles_is_named_and_can_be_exempted(cluster, toy, prepare):
    job = prepare(KERNELS="main uncached").finish(125)
    assert len(passes(job)) == 4
    assert "not proven: pass 4 still compiled toy kernel uncached" in job.err
    assert not any(manifest.proven for manifest in manifests(cluster))

    proof = prepare("--allow-compile=uncached", KERNELS="main uncached").finish()
    assert "compiled nothing that is not exempt" in proof.err
    assert toy("--error-on-compile", KERNELS="main uncached").result["compiled"] == ["uncached"]
    toy("--error-on-compile", KERNELS="main other").finish(123)
    own = toy("--error-on-compile", "--allow-compile=oth*", KERNELS="other uncached")
    assert own.result["compiled"] == ["other", "uncached"]


def test_a_proofs_patterns_serve_only_its_own_command_and_the_next_replaces_them(toy, prepare):
    prepare("--allow-compile=uncached", KERNELS="main uncached").finish()
    elsewhere = f"--work-dir={toy().finish().report['workspace']}-2"

    toy("--error-on-compile", elsewhere, KERNELS="main uncached").finish()
    for args, kernels in ([], "main new"), (["--size=2"], "main uncached"):
        refused = toy("--error-on-compile", args=args, KERNELS=kernels).finish(123)
        assert " --allow-compile=uncached -- " in refused.err
    prepare().finish()
    toy("--error-on-compile", KERNELS="main uncached").finish(123)


# Each start reaches only the kernels that follow from those which it has found.
CHAIN = """
import os, pathlib
from _warmstart_probe import supervisor
for stage in (5, 4, 3, 2, 1):
    folder = pathlib.Path(os.environ["TRITON_CACHE_DIR"], "toy")
    paths = [folder / f"{stage}-{number}" for number in range(stage)]
    if missing := [path for path in paths if not supervisor.look_up(path.exists)]:
        for path in missing:
            with supervisor.compiling("toy", f"kernel {path.name}"):
                path.parent.mkdir(parents=True, exist_ok=True), path.write_text("code")
        break
"""


def test_passes_go_on_while_they_compile_less(cluster):
    job = cluster.start([WARMSTART, "compile", sys.executable, "-c", CHAIN]).finish()
    assert "proven: pass 6 compiled nothing" in job.err


FAILS = """
import contextlib, os
from _warmstart_probe import supervisor
with contextlib.suppress(ZeroDivisionError), supervisor.compiling("toy", "kernel tried") as tell:
    if 1 / int(os.environ.get("DIVISOR", 0)) < 1:
        tell("it reads a file")
"""


def test_a_compile_that_fails_is_allowed_for_as_long_as_it_does(cluster):
    command = sys.executable, "-c", FAILS

    proof = cluster.start([WARMSTART, "compile", *command]).finish()

    assert "to redo toy kernel tried, since its compile fails with ZeroDivisionError" in proof.err
    cluster.run("--error-on-compile", *command).finish()
    for divisor in ("1", "2"):
        succeeds = cluster.run("--error-on-compile", *command, env={"DIVISOR": divisor})
        assert "refused to compile toy kernel tried" in succeeds.finish(123).err


def test_a_command_that_compiles_nothing_can_be_proven_too(toy, prepare):
    assert "no compiler ran" in prepare("--quiet", KERNELS="").finish().err
    assert "no compiler ran" not in prepare("--key=a=b").finish().err
    assert "no compiler ran" not in prepare("--key=a=b").finish().err
    assert toy("--error-on-compile", KERNELS="").result["compiled"] == []


def test_a_server_gets_built_in_and_own_requests(cluster, prepare, toy, server):
    options, args = server
    requests = cluster.shared / "requests.jsonl"
    batch = {"method": "POST", "url": "/v1/rerank", "body": {"user": "batch"}}
    requests.write_text(f'{{"prompt": "hi", "user": "plain"}}\n{json.dumps(batch)}\n')

    job = prepare(*options, "--requests", requests, args=args).finish()

    sent = [json.loads(line) for line in job.out.splitlines() if line.startswith("[")]
    fields = {field for _, _, body in sent for field in body}
    assert {"top_k", "top_p", "logprobs", "messages", "response_format"} <= fields
    assert sent[-1] == ["/v1/rerank", "Bearer secret", {"model": "toy", "user": "batch"}]
    assert "skipped chat: the server answered 400" in job.err
    strict = toy("--error-on-compile", args=args, KERNELS="main sampler plain batch")
    strict.says('"compiled": []')


def test_a_request_that_the_server_rejects_is_named(cluster, prepare, server):
    options, args = server
    (cluster.shared / "r.jsonl").write_text('\n{"prompt": "hi", "model": "other"}')

    job = prepare(*options, "--requests", cluster.shared / "r.jsonl", args=args).finish(125)

    assert "r.jsonl, line 2: the server answered 400" in job.err
    assert not any(manifest.proven for manifest in manifests(cluster))


def test_it_fails_if_the_command_does(cluster, prepare):
    assert "the command ended with status 3" in prepare(STATUS=3).finish(125).err
    assert '"proven": false' in cluster.start([WARMSTART, "ls", "--json"]).finish().out


def test_it_fails_at_once_on_a_store_that_it_cannot_write(cluster, prepare):
    cluster.store.mkdir()
    host = cluster.host(setup=f"mount --bind -o ro {cluster.store} {cluster.store}")

    job = prepare(on=host).finish(125)

    assert (job.out, job.err.count("read-only file system")) == ("", 1)


def test_it_fails_if_it_could_not_publish(cluster, prepare):
    cluster.env["MY_TOKEN"] = "leaked-into-a-kernel"
    assert "could not publish" in prepare(MARK="leaked-into-a-kernel").finish(125).err


def test_an_interrupt_proves_nothing(cluster, prepare, toy, go):
    toy().finish()
    job = prepare(HOLD_END=go).says("holding")

    job.process.send_signal(signal.SIGINT)

    job.finish(125)
    assert not any(manifest.proven for manifest in manifests(cluster))


def test_it_leaves_a_workspace_that_is_in_use_alone(cluster, prepare, toy, go):
    host = cluster.host()
    toy(on=host, HOLD_END=go).says("published")

    assert "another run is using" in prepare(on=host).finish(125).err
    assert toy(on=host).result["compiled"] == []


def test_a_strict_run_prefers_the_proven_snapshot(cluster, prepare, toy):
    prepare().finish()
    toy(KERNELS="main later").finish()
    assert [manifest.proven for manifest in manifests(cluster)] == [False, True]

    assert toy("--error-on-compile").finish().report["restored"][0]["snapshot"].startswith("2-")
    assert toy().finish().report["restored"][0]["snapshot"].startswith("3-")


def test_pull_readies_a_host_for_a_strict_run_without_the_store(cluster, prepare, toy):
    host = cluster.host()
    assert "make one with: warmstart compile" in toy(subcommand="pull", on=host).finish(125).err
    prepare().finish()

    assert toy(subcommand="pull", on=host).finish().out == ""

    strict = toy("--error-on-compile", "--read-only", "--store", "/no/store", on=host)
    assert strict.result["compiled"] == []


def test_under_nohup_a_hangup_is_no_interrupt(cluster, go):
    argv = ["nohup", WARMSTART, "compile", sys.executable, WORKLOADS / "toy.py"]
    job = cluster.start(argv, env={"TOY_HOLD_END": str(go)}).says("holding")

    job.process.send_signal(signal.SIGHUP)
    go.touch()

    assert job.finish().report["outcome"] == "proven"
