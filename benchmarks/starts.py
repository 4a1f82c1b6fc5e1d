"""Starts under warmstart beside stock and its peers. Run it as root, on an idle machine.

It prints medians with their range, and draws docs/start.svg. Within a round the rows take turns.
"""

import argparse
import subprocess
import sys
from collections import defaultdict

import chart
import servers
import timing
from cluster import ROOT, WARMSTART, WORKLOADS, Cluster

IN_PLACE, FRESH = "stock, its cache in place", "warmstart, fresh host"


class Bench:
    def __init__(self, cluster, images, s3, start):
        self.cluster, self._images, self._start = cluster, images, start
        self.bucket = s3.env | {"WARMSTART_STORE": f"s3://{s3.bucket()}"}
        self.rows = defaultdict(lambda: {True: [], False: []})

    def time(self, label, bytecode, prefix=(), host=None, **options):
        """Without a host it gets a fresh one. Without a label it only fills a cache."""
        on = host or self.cluster.host()
        start = self._start(self.cluster, [*self._images[bytecode], *prefix], on, **options)
        print(f"{label or 'filling'}, bytecode {bytecode}: {start}", file=sys.stderr, flush=True)
        if label:
            self.rows[label][bytecode].append(start)
        if not host:
            on.close()

    def cold(self, bytecode, suffix="", **options):
        """Returns the host that stock has left its cache on. The store is left with ours."""
        host, stock = self.cluster.host(), options.pop("stock", None)
        self.time(f"stock, cold{suffix}", bytecode, host=host, env=stock, **options)
        subprocess.run(["rm", "-rf", self.cluster.store], check=True)
        self.time(f"warmstart, cold{suffix}", bytecode, [WARMSTART, "run"], **options)
        return host

    def copy_to_bucket(self):
        argv = [WARMSTART, "copy", self.cluster.store, self.bucket["WARMSTART_STORE"]]
        self.cluster.start(argv, env=self.bucket).finish()

    def fresh(self, bytecode):
        self.time(FRESH, bytecode, [WARMSTART, "run"])
        self.time(f"{FRESH}, MinIO", bytecode, [WARMSTART, "run"], env=self.bucket)

    def print(self, name):
        print(f"\n| {name} | With bytecode, s | Ratio | Without, s | Ratio | Compiles |")
        print("| --- " * 6 + "|")
        for label, row in self.rows.items():
            against = label.replace("warmstart", "stock") if "cold" in label else IN_PLACE
            cells = [label]
            for bytecode, starts in row.items():
                cells += _cells(starts, self.rows[against][bytecode]) if starts else ["", ""]
            compiles = max(start.compiles for starts in row.values() for start in starts)
            print(f"| {' | '.join(cells)} | {compiles} |", flush=True)


def _cells(starts, baseline):
    seconds = [start.seconds for start in starts]
    spread = f" ({min(seconds):.1f} to {max(seconds):.1f})" if len(starts) > 1 else ""
    ratio = timing.median(starts) / timing.median(baseline)
    return [f"{timing.median(starts):.1f}{spread}", f"{ratio:.2f}"]


def workload(bench, args):
    cluster = bench.cluster
    for _ in range(args.slow_rounds):
        hosts = [bench.cold(bytecode) for bytecode in (True, False)]
    bench.copy_to_bucket()
    archive = cluster.shared / "cache.tar"
    pack = ["sh", "-c", 'cd "$TMPDIR" && tar -cf "$0" torchinductor_*', archive]
    cluster.start(pack, on=hosts[0]).finish()
    untar = ["sh", "-c", 'tar -xf "$0" -C "$TMPDIR" && exec "$@"', archive]
    portable = [WORKLOADS / "with_artifacts.py", cluster.shared / "artifacts"]
    with servers.redis() as redis:
        bench.time(None, True, env=redis, through=portable)
        for _ in range(args.rounds):
            for bytecode in (True, False):
                bench.time(IN_PLACE, bytecode, host=hosts[0])
                bench.fresh(bytecode)
                bench.time("tar, fresh host", bytecode, untar)
                bench.time("`save_cache_artifacts`, fresh host", bytecode, through=portable)
                bench.time("Inductor's Redis cache, fresh host", bytecode, env=redis)
    bench.print("`compile_model.py`")


def vllm(bench, args):
    stock = {"VLLM_CACHE_ROOT": str(bench.cluster.shared / "local/cache")}
    repaired = stock | {"PYTHONPATH": str(WORKLOADS / "load_repair")}
    for _ in range(args.slow_rounds):
        host = bench.cold(False, stock=stock)
        bench.copy_to_bucket()
        for bytecode in (False, True):
            bench.time(IN_PLACE, bytecode, host=host, env=stock)
            bench.fresh(bytecode)
            bench.time(f"{IN_PLACE}, with the load repair alone", bytecode, host=host, env=repaired)
    bench.print("vLLM")
    labels = "stock, cold", IN_PLACE, FRESH
    rows = {label: bench.rows[label][False][-1].phases for label in labels}
    title = "vLLM on two CPU cores, from an image without bytecode, to its first completion"
    (ROOT / "docs/start.svg").write_text(chart.draw(title, rows))
    memory = max(start.supervisor_mb for starts in bench.rows[FRESH].values() for start in starts)
    print(f"\nThe supervisor and its keeper took at most {memory:.0f} MB on a fresh host.")


def herd(bench, args):
    stock = {"VLLM_CACHE_ROOT": str(bench.cluster.shared / "local/cache")}
    for _ in range(args.slow_rounds):
        bench.cold(True, ", four at once", stock=stock, count=4).close()
    bench.print("vLLM")


def main():
    parts = {"workload": workload, "vllm": vllm, "herd": herd}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of the workload's warm starts")
    parser.add_argument("--slow-rounds", type=int, default=1, help="of cold starts, and of vLLM")
    parser.add_argument("--only", choices=parts, action="append")
    args = parser.parse_args()

    with timing.images() as images, servers.minio() as s3:
        for name in args.only or parts:
            if name != "workload":
                timing.download()
            with Cluster() as cluster:
                start = timing.workload if name == "workload" else timing.vllm
                parts[name](Bench(cluster, images, s3, start), args)


if __name__ == "__main__":
    main()
