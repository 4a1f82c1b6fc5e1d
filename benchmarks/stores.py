"""What a crowd asks of a store, how late a bad store makes a start, and a very large snapshot."""

import json
import os
import re
import shlex
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter

import servers
from cluster import ROOT, WARMSTART, WORKLOADS, Cluster

TOY = [sys.executable, WORKLOADS / "toy.py"]
STARTERS = 64
# 50,000 files and 2 GB that do not compress: many small ones, and a few that are large.
FILL = """
import os, pathlib
from _warmstart_probe import supervisor
root = pathlib.Path(os.environ["TRITON_CACHE_DIR"])
if not supervisor.look_up(root.exists):
    with supervisor.compiling("toy", "kernel large"):
        for i in range(50_000):
            (root / f"{i // 10:052}").mkdir(parents=True, exist_ok=True)
            (root / f"{i // 10:052}/{i:040}").write_bytes(os.urandom(10**8 if i < 10 else 20_004))
print(sum(len(names) for _, _, names in os.walk(root)))
"""
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)"
)


def crowd(name, cluster):
    gate, go = cluster.shared / "gate", cluster.shared / "go"
    env = {"TOY_HOLD_START": str(gate), "TOY_HOLD": str(go)}
    jobs = [cluster.run(*TOY, env=env) for _ in range(STARTERS)]
    for job in jobs:
        job.says("holding", 300)
    gate.touch()  # all reach the compiler together, and the build takes 5 s
    time.sleep(5)
    go.touch()
    builds = sum(len(job.result["compiled"]) for job in jobs)
    requests = [job.report["store_requests"] for job in jobs]
    hit = cluster.run(*TOY).finish().report["store_requests"]
    print(f"{name}: {STARTERS} starters, {builds} build; a later hit takes {hit} requests")
    print(
        f"  requests for each starter, median {statistics.median(requests):g}:", *sorted(requests)
    )
    return sum(requests) + hit


def handover(name, cluster):
    """The longest case: the waiter's pauses have grown to their limit."""
    go = cluster.shared / "late"
    builder = cluster.run("--key=a=b", *TOY, env={"TOY_HOLD": str(go)}).says("holding")
    waiters = [cluster.run("--key=a=b", *TOY).says("waiting") for _ in range(2)]
    time.sleep(40)
    go.touch()
    builder.says("published")
    began = time.monotonic()
    for waiter in waiters:
        waiter.says("restored")
    print(
        f"{name}: two waiters have the snapshot {time.monotonic() - began:.1f} s after its publish"
    )

    builder = cluster.run("--key=a=c", *TOY, env={"TOY_HOLD": "/never"}).says("holding")
    waiter = cluster.run("--key=a=c", *TOY).says("waiting")
    builder.process.kill()
    began = time.monotonic()
    waiter.says("this run builds it")
    print(f"{name}: a waiter takes over {time.monotonic() - began:.1f} s after a kill")


def requests_of_a_waiter(cluster, server):
    """Through a proxy of its own, for a build of a minute."""
    go = cluster.shared / "minute"
    cluster.run("--key=a=d", *TOY, env={"TOY_HOLD": str(go)}).says("holding")
    with servers.proxy(server.port) as proxy:
        waiter = cluster.run("--key=a=d", *TOY, env={"AWS_ENDPOINT_URL": proxy.endpoint})
        waiter.says("waiting")
        counts = [len(proxy.seen)]
        time.sleep(60)
        counts.append(len(proxy.seen) - sum(counts))
        go.touch()
        waiter.finish()
        counts.append(len(proxy.seen) - sum(counts))
    print("MinIO: a waiter's requests until it waits, in a minute of that, and then:", *counts)


def handover_on_nfs(options):
    run = shlex.join(
        map(str, [WARMSTART, "run", "--work-dir=/run/local", "--store=/run/shared/s", *TOY])
    )
    argv = [ROOT / "lab/nfs-lab", "--options", options, *[f"TOY_SECONDS=40 {run}"] * 2]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as lab:
        seen = {
            found[0]: time.monotonic()
            for line in lab.stdout
            if (found := re.search("published|restored", line))
        }
    print(f"NFS {options}: the waiter has it {seen['restored'] - seen['published']:.1f} s after")


def large(name, cluster):
    for action in ("published", "restored"):
        host = cluster.host()
        argv = [sys.executable, "-c", PEAK, WARMSTART, "run", sys.executable, "-c", FILL]
        job = cluster.start(argv, on=host).finish()
        files, peak = job.out.split()
        [moved] = job.report[action]
        print(
            f"{name}: {action} {moved['bytes'] / 1e9:.2f} GB, {files} files, "
            f"in {moved['seconds']:.0f} s and {float(peak):.0f} MB"
        )
        host.close()


def hung(server, cluster):
    def seconds():
        began = time.monotonic()
        cluster.run(f"--key=at={began}", *TOY).says("compiled")
        return time.monotonic() - began

    healthy = seconds()
    server.process.send_signal(signal.SIGSTOP)
    print(f"MinIO, stopped: a start is {seconds() - healthy:.1f} s later than before")


def main():
    with Cluster() as cluster:
        crowd("directory", cluster)
        handover("directory", cluster)
        large("directory", cluster)
    with servers.minio() as server, Cluster() as cluster:
        cluster.env |= server.env | {"WARMSTART_STORE": f"s3://{server.bucket()}"}
        with servers.proxy(server.port) as proxy:
            cluster.env["AWS_ENDPOINT_URL"] = proxy.endpoint
            reported = crowd("MinIO", cluster)
        methods = Counter(line.split()[0] for line in proxy.seen)
        print(f"  the runs report {reported} in all; a proxy counted {json.dumps(methods)}")
        cluster.env |= server.env
        requests_of_a_waiter(cluster, server)
        handover("MinIO", cluster)
        large("MinIO", cluster)
        hung(server, cluster)
    if os.geteuid() == 0:
        for options in ("vers=4.1", "vers=3,nolock"):
            handover_on_nfs(options)


if __name__ == "__main__":
    main()
