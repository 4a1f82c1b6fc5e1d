"""No wait, request or download costs more than the compile that it could spare."""

import contextlib
import errno
import json
import os
import shutil
import sys
import threading
import time
import urllib.request

import pytest

import servers
from cluster import WARMSTART, WORKLOADS, free_port, until
from filling import fill
from warmstart.identity.key import Key
from warmstart.plan.settings import Settings
from warmstart.report.report import Report
from warmstart.snapshot.stored import Snapshots
from warmstart.store import open_store
from warmstart.store.interface import StoreError
from warmstart.transfer.restore import Restorer
from warmstart.workspace.directory import Workspace
from warmstart.workspace.ledger import Ledger

# The toy, with ballast beside its kernel.
HEAVY = f"""
import os, pathlib, runpy
from _warmstart_probe import supervisor
try:
    runpy.run_path("{WORKLOADS}/toy.py")
finally:
    with supervisor.writing():
        pathlib.Path(os.environ["TRITON_CACHE_DIR"], "toy/heavy").write_bytes(os.urandom(60 << 20))
"""


@pytest.fixture
def other(cluster):
    """Starts the toy under another name, as a program of its own."""

    def start(*options, name="other.py", **env):
        script = shutil.copy(WORKLOADS / "toy.py", cluster.shared / name)
        return cluster.run(*options, sys.executable, script, env=env)

    return start


@pytest.mark.parametrize(("seconds", "compiled"), [("0", ["main"]), ("1.5", [])])
def test_a_large_lender_is_fetched_only_for_a_slow_compile(cluster, other, seconds, compiled):
    cluster.run(sys.executable, "-c", HEAVY, env={"TOY_SECONDS": seconds}).finish()

    assert other().result["compiled"] == compiled


def test_a_quick_kernel_is_not_worth_another_programs_long_build(cluster, other):
    code = f"""
import os, runpy, time
from _warmstart_probe import supervisor
try:
    runpy.run_path("{WORKLOADS}/toy.py")
finally:
    with supervisor.compiling("toy", "kernel long"):
        print("holding", flush=True)
        time.sleep(600)
"""
    cluster.run(sys.executable, "-c", code).says("holding")

    assert other().finish(timeout=120).result["code"] == {"main": "plain code"}


def test_what_is_finished_is_handed_over_amid_a_long_compile(cluster, go):
    code = f"""
import os, runpy
for os.environ["TOY_KERNELS"] in ("quick", "long"):
    try:
        runpy.run_path("{WORKLOADS}/toy.py")
    except SystemExit:
        os.environ["TOY_HOLD"] = os.environ.get("GO") or exit()
"""
    cluster.env |= {"TOY_HASHED": "1", "TOY_SECONDS": "0.1"}
    builder = cluster.run(sys.executable, "-c", code, env={"GO": str(go)}).says("holding")

    assert cluster.run(sys.executable, "-c", code).result["compiled"] == []

    builder.process.kill()
    late = cluster.run(sys.executable, "-c", code, env={"GO": sys.executable}).finish()
    assert json.loads(late.out.splitlines()[-1]) == {
        "compiled": ["long"],
        "code": {"long": "plain code"},
    }


@pytest.mark.parametrize("line", ["TRITON_FOO=$X {}", "echo vllm serve m -tp ${{X}}; {}"])
def test_variants_that_a_shell_takes_from_a_variable_do_not_take_turns(cluster, go, line):
    command = "sh", "-c", line.format(f"{sys.executable} {WORKLOADS}/toy.py")
    cluster.run(*command, env={"X": "1", "TOY_HOLD": str(go)}).says("holding")

    other = cluster.run(*command, env={"X": "2", "TOY_KERNELS": "own"}).finish(timeout=120)

    assert other.report["waited_seconds"] == 0


@pytest.mark.real
def test_a_lender_on_a_slow_link_is_given_up_after_what_it_would_spare(cluster, other):
    def fault(request):
        is_whole = request.command == "GET" and "Range" not in request.headers
        if is_whole and "/snapshots/" in request.path and is_slow.is_set():
            over.wait()

    is_slow, over = threading.Event(), threading.Event()
    with servers.minio() as s3, servers.proxy(s3.port, fault) as proxy:
        cluster.env |= s3.env | {"AWS_ENDPOINT_URL": proxy.endpoint, "WARMSTART_NO_BYTECODE": "1"}
        store = f"--store=s3://{s3.bucket()}"
        other(store, name="first.py").finish()
        is_slow.set()

        job = other(store).finish()

        over.set()
        assert job.result["compiled"] == ["main"]
        assert "has not delivered within 2." in job.err


def test_another_program_waits_while_its_own_kernel_is_compiled(toy, other):
    toy(SECONDS=9).says("this run builds it")
    time.sleep(1)

    assert other().result["compiled"] == []


def test_a_miss_reads_no_more_in_a_large_store(cluster, toy):
    def requests(number):
        return toy(f"--key=n=x{number}", SECONDS=0.5).finish().report["store_requests"]

    requests(0)
    few = requests(1)
    fill(cluster, 60)

    assert requests(2) < few + 10


def test_gc_takes_the_claims_that_led_to_nothing(cluster, toy, go):
    def pointers():
        return {*cluster.store.glob("v1/index/*/*")}

    toy().finish()
    needed = pointers()
    killed = toy(KERNELS="never", HOLD=go).says("holding")
    killed.process.kill()
    assert pointers() > needed
    for path in pointers():
        os.utime(path, (0, time.time() - 2 * 86_400))

    cluster.start([WARMSTART, "gc"]).finish()

    assert pointers() == needed


def test_a_script_whose_name_is_not_text_starts_warm(other):
    name = os.fsdecode(b"caf\xe9.py")

    assert [other(name=name).result["compiled"] for _ in range(2)] == [["main"], []]


def test_why_says_which_words_it_does_not_compare(cluster):
    job = cluster.start([WARMSTART, "why", "--json", "python3", "-V", "--word", "swordfish"])

    assert json.loads(job.finish(1).out)["not_compared"] == ["--word"]


def test_a_store_that_has_failed_is_asked_again_later(tmp_path):
    now = [0.0]
    workspace = Workspace.open(tmp_path, key := Key.of({}), frozenset())
    snapshots = Snapshots(open_store(str(tmp_path / "store")), key.digest)
    restorer = Restorer(snapshots, Ledger(workspace), Settings(), Report(store=""), lambda: now[0])

    def failed_after(error, *waits):
        with restorer.or_give_up():
            raise error
        began, found = now[0], []
        for seconds in waits:
            now[0] = began + seconds
            found.append(restorer.store_failed)
        return found

    with contextlib.closing(workspace):
        assert failed_after(OSError(errno.EMFILE, "too many"), 29, 31) == [True, False]
        assert failed_after(StoreError("down"), 299, 301) == [True, False]


@pytest.mark.real
def test_a_server_compiles_rather_than_wait_for_a_silent_store(cluster):
    def fault(request):
        if "/index/" in request.path and is_silent.is_set():
            over.wait()

    is_silent, over = threading.Event(), threading.Event()
    with servers.minio() as s3, servers.proxy(s3.port, fault) as proxy:
        cluster.env |= s3.env | {"AWS_ENDPOINT_URL": proxy.endpoint}
        port, store = free_port(), f"--store=s3://{s3.bucket()}"
        ready = f"--ready=http://127.0.0.1:{port}/health"
        server = cluster.run(store, ready, sys.executable, WORKLOADS / "toy.py", "--port", port)
        until(lambda: server.is_ready and server.report["published"])
        is_silent.set()

        with urllib.request.urlopen(f"http://127.0.0.1:{port}/late") as reply:
            assert json.load(reply) == ["main", "late"]

        over.set()
        assert "has not delivered within 0.5 s" in server.err


def test_a_borrowed_start_asks_no_more_for_many_pythons(cluster, toy):
    def requests(count):
        script = f"for n in $(seq $N); do {sys.executable} {WORKLOADS}/toy.py --size $n; done"
        return cluster.run("sh", "-c", script, env={"N": count}).finish().report["store_requests"]

    toy().finish()

    assert requests("12") < requests("2") + 5


def test_pull_fetches_a_variant_that_has_been_pruned(cluster):
    (script := cluster.shared / "start.sh").write_text(
        f"export TRITON_VARIANT=$X\n{sys.executable} {WORKLOADS}/toy.py"
    )
    cluster.env["TOY_HASHED"], host = "1", cluster.host()
    for variant in "1234":
        cluster.run("sh", script, env={"X": variant}).finish()
    cluster.env["X"] = "1"

    cluster.start([WARMSTART, "pull", "sh", script], on=host).finish()

    shutil.rmtree(cluster.store)
    assert cluster.run("--error-on-compile", "sh", script, on=host).result["compiled"] == []


@pytest.mark.parametrize("is_beside", [False, True], ids=["on another host", "on its host"])
def test_behind_one_launcher_a_script_does_not_wait_for_anothers_build(cluster, is_beside):
    for name in ("long", "short"):
        code = f"import runpy; {name} = runpy.run_path('{WORKLOADS}/toy.py')"
        (cluster.shared / f"{name}.py").write_text(code)

    def launch(name, on, **env):
        env |= {"SCRIPT": f"{cluster.shared}/{name}.py", "TOY_KERNELS": name, "TOY_HASHED": "1"}
        return cluster.run("sh", "-c", f'{sys.executable} "$SCRIPT"', on=on, env=env)

    launch("long", host := cluster.host(), TOY_HOLD="never").says("holding")

    job = launch("short", host if is_beside else cluster.host()).finish(timeout=120)

    assert job.result["compiled"] == ["short"]
    assert "which compiles other code" in job.err
