"""A `torch.compile` job under warmstart, beside stock and its peers.

Run it as root, on an idle machine. Within a round the rows take turns.
"""

import argparse
import subprocess
import sys
from collections import defaultdict

import servers
import timing
from cluster import WARMSTART, WORKLOADS, Cluster

IN_PLACE, FRESH = "stock, its cache in place", "warmstart, fresh host"


class Bench:
    def __init__(self, cluster, images, s3):
        self.cluster, self._images = cluster, images
        self.bucket = s3.env | {"WARMSTART_STORE": f"s3://{s3.bucket()}"}
        self.rows = defaultdict(lambda: {True: [], False: []})

    def time(self, label, bytecode, prefix=(), host=None, **options):
        """Without a host it gets a fresh one. Without a label it only fills a cache."""
        on = host or self.cluster.host()
        start = timing.workload(self.cluster, [*self._images[bytecode], *prefix], on, **options)
        print(f"{label or 'filling'}, bytecode {bytecode}: {start}", file=sys.stderr, flush=True)
        if label:
            self.rows[label][bytecode].append(start)
        if not host:
            on.close()

    def cold(self, bytecode):
        """Returns the host that stock has left its cache on. The store is left with ours."""
        self.time("stock, cold", bytecode, host=(host := self.cluster.host()))
        subprocess.run(["rm", "-rf", self.cluster.store], check=True)
        self.time("warmstart, cold", bytecode, [WARMSTART, "run"])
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of the warm starts")
    parser.add_argument("--slow-rounds", type=int, default=1, help="of the cold starts")
    args = parser.parse_args()

    with timing.images() as images, servers.minio() as s3, Cluster() as cluster:
        workload(Bench(cluster, images, s3), args)


if __name__ == "__main__":
    main()
