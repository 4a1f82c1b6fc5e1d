"""What warmstart itself costs: before a command, in each compiled call, and in a large restore."""

import argparse
import os
import sys
import time
import venv

from cluster import WARMSTART, Cluster, environment
from stores import PEAK
from timing import spread

CALLS = """
import time, torch
function, x = torch.compile(lambda x: x + 1), torch.ones(8)
def batch():
    began = time.perf_counter()
    for _ in range(2000):
        function(x)
    return (time.perf_counter() - began) / 2000 * 1e6
print(min(batch() for _ in range(20)))
"""
# Through `env`, which the probe takes for no Python. So it can be left out of every other one.
SUBPROCESSES = """
import os, subprocess, sys, time
def seconds(*options):
    began = time.perf_counter()
    subprocess.run(["env", *options, sys.executable, "-c", "pass"], check=True)
    return time.perf_counter() - began
print([(seconds() - seconds("-u", "PYTHONPATH")) * 1000 for _ in range(101)])
"""
# For each GB, 10,000 slices of a real shared library, with paths as long as vLLM's.
FILL = """
import os, pathlib, random, sys
from _warmstart_probe import supervisor
root = pathlib.Path(os.environ["TRITON_CACHE_DIR"], "0" * 64)
if not supervisor.look_up(root.exists):
    code, pick = memoryview(pathlib.Path(sys.argv[1]).read_bytes()), random.Random(0).randrange
    with supervisor.compiling("toy", "kernel large"):
        for i in range(10_000 * int(sys.argv[2])):
            size, at = 910_000 if i % 10 == 0 else 10_000, pick(len(code) - 10**6)
            (root / f"{i // 10:052}").mkdir(parents=True, exist_ok=True)
            (root / f"{i // 10:052}/{i:040}").write_bytes(code[at : at + size])
"""


def seconds(cluster, argv, host):
    began = time.perf_counter()
    job = cluster.start(argv, on=host)
    assert job.process.wait() == 0, job.err  # with a timeout, `wait` would poll
    return time.perf_counter() - began


def empty_program(cluster):
    venv.create(folder := cluster.shared / "venv", symlinks=True)
    for number in range(200):
        (next(folder.glob("lib/*/site-packages")) / f"p{number}-1.0.dist-info").mkdir()
    host, argv = cluster.host(), [folder / "bin/python", "-c", "pass"]
    pairs = [
        [seconds(cluster, [*prefix, *argv], host) for prefix in ([], [WARMSTART, "run"])]
        for _ in range(31)
    ]
    print(f"`python -c pass`, s: stock {spread([stock for stock, _ in pairs], 3)}, ", end="")
    print(f"added {spread([ours - stock for stock, ours in pairs], 3)}", flush=True)


def strict_subprocess(cluster):
    argv = [sys.executable, "-c", SUBPROCESSES]
    cluster.start([WARMSTART, "compile", *argv]).finish()
    added = cluster.run("--error-on-compile", *argv).result
    print(f"Added to each Python subprocess of a strict run, ms: {spread(added, 1)}", flush=True)


def restart(cluster):
    """The workspace is there already, so every file in it is read and checked."""
    host, argv = cluster.host(), [WARMSTART, "run", sys.executable, "-c", FILL, _library(), 1]
    jobs = [cluster.start(argv, on=host).finish() for _ in range(6)][1:]
    began = [each["seconds"] for job in jobs for each in job.report["timeline"][:1]]
    print(f"Until the command starts, with 1 GB to check, s: {spread(began)}", flush=True)


def calls(cluster):
    host, argv = cluster.host(), [environment("vllm") / "python", "-c", CALLS]
    pairs = [
        [cluster.start([*prefix, *argv], on=host).result for prefix in ([], [WARMSTART, "run"])]
        for _ in range(5)
    ]
    stock, ours = zip(*pairs, strict=True)
    print(f"A compiled call, µs: stock {spread(stock, 1)}, warmstart {spread(ours, 1)}, ", end="")
    print(f"ratio {spread([ours / stock for stock, ours in pairs])}", flush=True)


def restores(cluster):
    def run(gigabytes):
        """Its report, and the peak memory of its largest process in MB."""
        argv = [WARMSTART, "run", "--no-borrow", sys.executable, "-c", FILL, _library(), gigabytes]
        host = cluster.host(setup='mount -o remount,size=16g "$0"')  # and room to pack it
        job = cluster.start([sys.executable, "-c", PEAK, *argv], on=host)
        peak = job.result
        host.close()
        return job.report, peak

    def untar(file):
        host, script = cluster.host(), 'zstd -dc "$0" | tar -x -C "$TMPDIR"'
        took = seconds(cluster, ["sh", "-c", script, file], host)
        host.close()
        return took

    published = {size: run(size)[0]["published"][0] for size in (1, 10)}
    files = dict(zip(published, sorted(cluster.snapshots(), key=os.path.getsize), strict=True))
    rows = {size: [] for size in files}
    for _ in range(3):
        for size, file in files.items():
            report, peak = run(size)
            rows[size].append((report["restored"][0]["seconds"], peak, untar(file)))
    for size, row in rows.items():
        ours, peaks, theirs = zip(*row, strict=True)
        print(
            f"{size} GB, {published[size]['bytes'] / 1e9:.2f} stored, published in "
            f"{published[size]['seconds']:.1f} s: zstd and tar {spread(theirs)} s, warmstart "
            f"{spread(ours)} s in {max(peaks):.0f} MB, ratio {spread([a / b for a, _, b in row])}"
        )
    growth = [large[0] / small[0] for small, large in zip(*rows.values(), strict=True)]
    print(f"Ten times the size takes {spread(growth, 1)} times as long", flush=True)


def _library():
    return next(environment("vllm").parent.glob("lib/*/site-packages/torch/lib/libtorch_cpu.so"))


def main():
    parts = {f.__name__: f for f in (empty_program, strict_subprocess, restart, calls, restores)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    for name in parser.parse_args().only or parts:
        with Cluster() as cluster:
            parts[name](cluster)


if __name__ == "__main__":
    main()
