"""Times starts of the workload and of vLLM, with or without bytecode installed."""

import contextlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from cluster import ROOT, WORKLOADS, environment
from serving import COMPILED, Server

# Each phase of a vLLM start, and the line in its log that ends it.
PHASES = {
    "server imports": "non-default args",
    "engine starts": "Initializing a V1 LLM engine",
    "worker starts": "Starting to load model",
    "weights": "Warming up model",
    "compile or load": "Warming up done",
    "first answer": "POST /v1/completions",
}
# A new container: the image's packages, and over them an empty layer that can be written to.
_CONTAINER = """layer=$(mktemp -d) && mkdir $layer/upper $layer/work &&
    mount -t overlay -o "lowerdir=$0,upperdir=$layer/upper,workdir=$layer/work" overlay "$1" &&
    shift && exec "$@"
"""


@dataclass
class Start:
    seconds: float
    compiles: int  # by the framework's own counter or log
    supervisor_mb: float = 0.0
    cpu_seconds: float = 0.0
    phases: dict[str, float] = field(default_factory=dict)  # when each ended


def median(starts):
    return statistics.median(start.seconds for start in starts)


def spread(values, digits=2):
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


@contextlib.contextmanager
def images():
    """Yields the words that put a command in a container, by whether it has bytecode."""
    python = environment("vllm") / "python"
    site = next(python.parent.parent.glob("lib/*/site-packages"))
    subprocess.run([python, "-m", "compileall", "-qq", "-j0", site], capture_output=True)
    with tempfile.TemporaryDirectory(dir=ROOT / ".envs") as folder:
        bare = Path(folder, "site-packages")
        subprocess.run(["cp", "-al", site, bare], check=True)
        for cache in list(bare.rglob("__pycache__")):
            shutil.rmtree(cache)
        enter = ["unshare", "--mount", "sh", "-c", _CONTAINER]
        yield {True: [*enter, site, site], False: [*enter, bare, site]}


def workload(cluster, prefix, host, env=None, through=()):
    began = time.monotonic()
    argv = [*prefix, environment("vllm") / "python", *through, WORKLOADS / "compile_model.py"]
    result = cluster.start(argv, on=host, env=env).result
    return Start(time.monotonic() - began, result["graphs_compiled"])


def vllm(cluster, prefix, host, env=None, count=1):
    return servers(lambda: Server(cluster, prefix, on=host, env=env), PHASES, count, "Paris")


def servers(launch, phases, count=1, expected=""):
    """It lasts until the last of `count` servers has given a completion."""
    start, began, over = Start(0, 0), time.monotonic(), threading.Event()
    servers = [launch() for _ in range(count)]

    def watch():
        while not over.wait(0.5):
            log = servers[0].log
            for phase, line in phases.items():
                if line in log:
                    start.phases.setdefault(phase, time.monotonic() - began)
            if "warmstart: " in log:
                start.supervisor_mb = max(start.supervisor_mb, _own_memory(servers[0].job))

    threading.Thread(target=watch, daemon=True).start()
    assert all(expected in server.complete() for server in servers)
    over.set()
    start.seconds = start.phases["first answer"] = time.monotonic() - began
    start.cpu_seconds = sum(_cpu_seconds(server.job) for server in servers)
    start.compiles = sum(COMPILED in server.log for server in servers)
    for server in servers:
        server.job.process.terminate()
    for server in servers:
        server.job.process.wait(120)
        print(
            *(x for x in server.log.splitlines() if "warmstart: " in x), sep="\n", file=sys.stderr
        )
    return start


def _cpu_seconds(job):
    """Of all its processes, also those that have ended."""
    first, total = psutil.Process(job.process.pid), 0.0
    for each in [first, *first.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total


def _own_memory(job):
    """The supervisor's resident memory and its keeper's, in MB."""
    supervisor = psutil.Process(job.process.pid)
    return sum(p.memory_info().rss for p in [supervisor, *supervisor.children()[:1]]) / 1e6
