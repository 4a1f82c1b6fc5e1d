"""Stock beside warmstart: a cold herd, and one start on a fresh host.

A start ends when the workload exits, or when vLLM gives its first completion. CPU time is the
whole machine's, so run this on an idle one.
"""

import argparse
import statistics
import subprocess
import threading
import time
from dataclasses import dataclass

import psutil

from cluster import WARMSTART, WORKLOADS, Cluster, environment
from serving import COMPILED, MODEL, Server

PREFIX = [WARMSTART, "run", "--"]


@dataclass
class Measure:
    seconds: float
    cpu: float
    compiles: int  # by the framework's own counter or log
    supervisor_mb: float


def workload(cluster, prefix, host, count):
    argv = [*prefix, environment("vllm") / "python", WORKLOADS / "compile_model.py"]
    jobs = [cluster.start(argv, on=host) for _ in range(count)]
    return jobs, lambda: sum(job.result["graphs_compiled"] for job in jobs)


def vllm(cluster, prefix, host, count):
    env = {} if prefix else {"VLLM_CACHE_ROOT": str(host.local / "cache")}
    servers = [Server(cluster, prefix, on=host, env=env) for _ in range(count)]

    def finish():
        assert all("Paris" in server.complete() for server in servers)
        return sum(COMPILED in server.log for server in servers)

    return [server.job for server in servers], finish


def cpu_seconds():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def own_memory(job):
    """The supervisor's resident memory and its keeper's, in MB."""
    try:
        supervisor = psutil.Process(job.process.pid)
        return sum(p.memory_info().rss for p in [supervisor, *supervisor.children()[:1]]) / 1e6
    except psutil.Error:
        return 0.0


def measure(cluster, start, prefix, count):
    host, peak, over = cluster.host(), [0.0], threading.Event()

    def sample():
        while prefix and not over.wait(1):
            peak.extend(map(own_memory, jobs))

    began, cpu = time.monotonic(), cpu_seconds()
    jobs, finish = start(cluster, prefix, host, count)
    threading.Thread(target=sample, daemon=True).start()
    compiles = finish()
    result = Measure(time.monotonic() - began, cpu_seconds() - cpu, compiles, max(peak))
    over.set()
    for job in jobs:
        job.stop()
    return result


def compare(name, start, herd, rounds):
    rows = {f"{name}, cold herd of {herd}": [], f"{name}, fresh host": []}
    for _ in range(rounds):
        with Cluster() as cluster:  # the herd's snapshot is the one that the fresh host restores
            for pairs, count in zip(rows.values(), (herd, 1), strict=True):
                pairs.append([measure(cluster, start, prefix, count) for prefix in ([], PREFIX)])
    for label, pairs in rows.items():
        cells = []
        for field in ("seconds", "cpu"):
            stock, ours = (statistics.median(getattr(p[i], field) for p in pairs) for i in (0, 1))
            cells += [f"{stock:.0f}", f"{ours:.0f}", f"{ours / stock:.2f}"]
        compiles = " to ".join(str(max(pair[i].compiles for pair in pairs)) for i in (0, 1))
        memory = max(pair[1].supervisor_mb for pair in pairs)
        print(f"| {label} | {' | '.join(cells)} | {compiles} | {memory:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1, help="medians of this many; default 1")
    parser.add_argument("--only", choices=["workload", "vllm"])
    args = parser.parse_args()

    # Neither side should pay for Python's bytecode or for the download.
    python = environment("vllm") / "python"
    site = next(python.parent.parent.glob("lib/*/site-packages"))
    subprocess.run([python, "-m", "compileall", "-qq", "-j0", site], capture_output=True)
    if args.only != "workload":
        download(python)

    print(
        "| Start | Stock s | warmstart s | Ratio | Stock CPU s | warmstart CPU s | Ratio ", end=""
    )
    print("| Compiles | Supervisor MB |\n" + "| --- " * 9 + "|")
    for name, start, herd in (("workload", workload, 6), ("vllm", vllm, 3)):
        if args.only in (None, name):
            compare(name, start, herd, args.rounds)


def download(python):
    code = "import huggingface_hub as hub, sys\n"
    code += "hub.snapshot_download(sys.argv[1], allow_patterns=sys.argv[2:])"
    files = "*.json", "*.txt", "model.safetensors"
    subprocess.run([python, "-c", code, MODEL, *files], check=True, capture_output=True)


if __name__ == "__main__":
    main()
