import json
import sys

import pytest

from cluster import WARMSTART, WORKLOADS
from serving import Server

# The user's own sitecustomize, which the probe chains to. vLLM has no counter of its own for this.
COUNT_BUILDS = """
from _warmstart_probe.imports import after_import

def count(backend):
    build = backend.compile_regex_with_timeout
    say = lambda: print("built a grammar", flush=True)
    backend.compile_regex_with_timeout = lambda *args: say() or build(*args)

after_import("vllm.v1.structured_output.backend_outlines", count)
"""
SCHEMA = {
    "type": "object",
    "properties": {"capital": {"enum": ["Paris", "Rome"]}},
    "required": ["capital"],
    "additionalProperties": False,
}


def databases(folder):
    found = [path for path in folder.rglob("*") if path.is_file()]
    return [path for path in found if path.read_bytes().startswith(b"SQLite")]


@pytest.mark.parametrize("version", ["outlines-0", "outlines-1"])
def test_what_one_host_computed_a_fresh_host_does_not(cluster, framework, version):
    shared = cluster.shared / "outlines"
    cluster.env |= {"PYTHONPATH": str(framework(version).parent), "OUTLINES_CACHE_DIR": str(shared)}
    command = framework("vllm") / "python", WORKLOADS / "grammar.py"

    results = [cluster.run(*command).result for _ in range(2)]

    assert results == [{"computed": 1, "allowed": [2, 3]}, {"computed": 0, "allowed": [2, 3]}]
    assert not shared.exists()
    assert databases(cluster.shared) == []
    entries = [path.read_bytes() for path in cluster.store.glob("v1/entries/outlines*/*/*")]
    assert entries
    assert not any(word in entry for entry in entries for word in (b"outlines", b"builtins"))


def test_a_programs_own_function_stays_on_the_host(cluster, framework):
    cluster.env |= {"PYTHONPATH": str(framework("outlines-1").parent), "OWN": "1"}
    host, command = cluster.host(), (framework("vllm") / "python", WORKLOADS / "grammar.py")

    computed = [cluster.run(*command, on=on).result["computed"] for on in (host, host, None)]

    assert computed == [1, 0, 1]
    assert [*cluster.store.glob("v1/entries/outlines*")] == []


def test_an_unknown_version_keeps_its_database_on_the_host(cluster, framework, site):
    site({"outlines-9.0.dist-info/METADATA": "Name: outlines\nVersion: 9.0\n"})
    cluster.env["PYTHONPATH"] += f":{framework('outlines-1').parent}"
    cluster.env["OUTLINES_CACHE_DIR"] = str(cluster.shared / "outlines")
    host, command = cluster.host(), (framework("vllm") / "python", WORKLOADS / "grammar.py")

    assert [cluster.run(*command, on=host).result["computed"] for _ in range(2)] == [1, 0]
    assert len(databases(host.path(host.work_dir))) == 1
    assert databases(cluster.shared) == []


def test_two_hosts_on_s3_lose_nothing(cluster, bucket):
    argv = [sys.executable, WORKLOADS / "two_writers.py"]
    jobs = [cluster.start(argv, env={"NODE": n, "MEET": str(cluster.shared)}) for n in "12"]
    assert [(job.result["entries"], job.err) for job in jobs] == [({"lost": 0, "wrong": 0}, "")] * 2


def test_a_forked_worker_can_use_s3(cluster, bucket):
    code = """
import multiprocessing, warmstart
cache = warmstart.Cache("forks")
if cache.get("child") is None:
    worker = multiprocessing.get_context("fork").Process(target=cache.set, args=("child", 1))
    worker.start(), worker.join()
else:
    print("shared")
"""
    jobs = [
        cluster.start([sys.executable, "-X", "faulthandler", "-c", code]).finish() for _ in range(2)
    ]
    assert [job.out + job.err for job in jobs] == ["", "shared\n"]


@pytest.mark.long
def test_a_second_vllm_server_reuses_the_firsts_grammar(cluster, framework, site):
    framework("vllm")
    site({"sitecustomize.py": COUNT_BUILDS})
    shared = cluster.shared / "outlines"
    cluster.env |= {"VLLM_V1_USE_OUTLINES_CACHE": "1", "OUTLINES_CACHE_DIR": str(shared)}
    options = ["--enforce-eager", "--structured-outputs-config.backend", "outlines"]
    structured = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}

    servers = [Server(cluster, [WARMSTART, "run"], options) for _ in range(2)]
    for server in servers:
        answer = server.complete(response_format=structured, max_tokens=30)
        assert json.loads(answer)["capital"] in ("Paris", "Rome")

    assert [server.log.count("built a grammar") for server in servers] == [1, 0]
    assert not shared.exists()
