"""A stand-in for `vllm serve` that spawns as it does: server, engine, worker."""

import sys

import pytest

SERVER = """
import gc, json, multiprocessing, os, resource, sys, time
import vllm
from vllm.v1.engine import core

if __name__ == "__main__":
    os.environ["SET_BY_SERVER"] = os.environ.get("SURPRISE", "usual")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while os.environ.get("AWAIT") and not os.path.exists(os.environ["AWAIT"]):
        time.sleep(0.02)
    print("frozen:", gc.get_freeze_count() > 0, flush=True)
    print(json.dumps(vllm.spawn(core.main)))
"""
PACKAGE = """
import gc, multiprocessing, os, resource, sys, time
kept = [[] for _ in range(99_000)]
imported_at, imported_with = time.monotonic(), os.environ.get("SET_BY_SERVER")

def spawn(target):
    context = multiprocessing.get_context("spawn")
    context.set_executable(os.environ.get("WRAPPER", sys.executable))
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=target, args=(writer,))
    spawned_at = time.monotonic()
    process.start()
    at, facts, below = reader.recv()
    process.join()
    return [{"early": at < spawned_at, "status": process.exitcode, **facts}, *below]

def answer(writer, below):
    facts = {"saw": imported_with, "limit": resource.getrlimit(resource.RLIMIT_CORE)[1]}
    print("frozen:", gc.get_freeze_count() > 0, flush=True)
    print(f"engines have {os.environ.get('VLLM_ENGINE_READY_TIMEOUT_S')} s", flush=True)
    writer.send((imported_at, facts, below))
    raise SystemExit(7)
"""
ENGINE = """
import vllm
def main(writer):
    from vllm.v1.executor import multiproc_executor
    vllm.answer(writer, vllm.spawn(multiproc_executor.main))
"""
WORKER = """
import os, vllm
if os.environ.get("AWAIT"):
    open(os.environ["AWAIT"], "w").close()
def main(writer):
    vllm.answer(writer, [])
"""


@pytest.fixture
def serve(cluster, site):
    site(
        {
            "bin/vllm": SERVER,
            "vllm/__init__.py": PACKAGE,
            "vllm/v1/engine/core.py": ENGINE,
            "vllm/v1/executor/multiproc_executor.py": WORKER,
        }
    )

    def serve(*options, on=None, **env):
        script = cluster.shared / "site/bin/vllm"
        return cluster.run(
            *options, sys.executable, script, "serve", "--headless", on=on, env=env
        ).finish()

    assert serve().result == processes(early=False)
    return serve


def processes(early, saw="usual"):
    return [{"early": early, "status": 7, "saw": saw, "limit": 0}] * 2


def test_a_warm_servers_processes_import_before_they_are_spawned(serve, go):
    assert serve(AWAIT=str(go)).result == processes(early=True)


def test_a_standby_with_another_environment_is_not_used(serve, go):
    job = serve(AWAIT=str(go), SURPRISE="other")

    assert job.result == processes(early=False, saw="other")
    assert "differs from its standby in SET_BY_SERVER" in job.err


def test_a_note_suits_a_host_with_a_longer_path(cluster, serve, go):
    path = f"/elsewhere:{cluster.env['PYTHONPATH']}"
    assert serve(AWAIT=str(go), PYTHONPATH=path).result == processes(early=True)


@pytest.mark.parametrize(("options", "count"), [([], 3), (["--without=gc-freeze"], 0)])
def test_what_each_process_has_imported_is_frozen(serve, go, options, count):
    assert serve(*options, AWAIT=str(go)).out.count("frozen: True") == count


def test_standbys_can_be_turned_off(serve):
    assert serve("--no-standby").result == processes(early=False)


def test_a_note_that_no_longer_suits_the_host_is_taken_anew(cluster, serve, go):
    host = cluster.host()
    serve(on=host, AWAIT=str(go), SURPRISE="other")
    go.unlink()

    job = serve(on=host, AWAIT=str(go), SURPRISE="other")

    assert job.result == processes(early=True, saw="other")


def test_a_pod_with_another_cpu_limit_starts_no_standby_from_the_builders_note(cluster, serve):
    limit = "mount -t tmpfs tmpfs /sys/fs/cgroup && echo 100000 100000 >/sys/fs/cgroup/cpu.max"

    job = serve(on=cluster.host(setup=limit), SURPRISE="fewer threads")

    assert job.result == processes(early=False, saw="fewer threads")
    assert "differs from its standby" not in job.err


def test_a_spawn_through_a_wrapper_has_a_standby_through_it(cluster, serve, go):
    """As on a host with several NUMA nodes, where vLLM starts its processes through numactl."""
    wrapper = cluster.shared / "numa_wrapper.sh"
    wrapper.write_text(f'#!/bin/sh\nSET_BY_SERVER=bound exec {sys.executable} "$@"\n')
    wrapper.chmod(0o755)
    serve("--key=host=numa", WRAPPER=str(wrapper))

    job = serve("--key=host=numa", WRAPPER=str(wrapper), AWAIT=str(go))

    assert job.result == processes(early=True, saw="bound")


@pytest.mark.parametrize(
    ("options", "env", "seconds"),
    [([], {}, 2400), (["--wait=100"], {"VLLM_ENGINE_READY_TIMEOUT_S": "50"}, 150)],
)
def test_a_wait_does_not_use_up_the_time_that_engines_have_to_start(serve, options, env, seconds):
    assert serve(*options, **env).out.count(f"engines have {seconds} s") == 2
