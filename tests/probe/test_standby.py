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
import gc, multiprocessing, os, resource, time
kept = [[] for _ in range(99_000)]
imported_at, imported_with = time.monotonic(), os.environ.get("SET_BY_SERVER")

def spawn(target):
    context = multiprocessing.get_context("spawn")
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

    def serve(*options, **env):
        script = cluster.shared / "site/bin/vllm"
        return cluster.run(
            *options, sys.executable, script, "serve", "--headless", env=env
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
