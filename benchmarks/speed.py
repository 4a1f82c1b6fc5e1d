"""vLLM on a fresh host beside the best-tuned stock start, also from a slow hub and slow storage.

The rival has its cache in place, bytecode, and the load repair. Run it as root, on an idle machine.
"""

import argparse
import shutil
import statistics
import sys
from collections import defaultdict

import timing
from cluster import WARMSTART, WORKLOADS, Cluster, environment
from hub import Hub
from serving import MODEL, model_files

RIVAL = "the rival"
# By where the files are: the starts, each with its options. The first is what ratios are to.
PARTS = {
    "local": [RIVAL, "", "--no-prefetch --no-readahead"],
    "hub": ["", "--no-prefetch"],
    "weights": [RIVAL, "", "--no-prefetch"],
    "environment": [RIVAL, "", "--no-readahead"],
}


class Bench:
    def __init__(self, cluster, hub):
        self._cluster, self._hub = cluster, hub
        self._models, self._cache = cluster.shared / "models", cluster.shared / "rival"
        self._site = next(environment("vllm").parent.glob("lib/*/site-packages"))
        hub.push(MODEL, files := model_files())
        self._size = len(files["model.safetensors"])
        cluster.env |= hub.env | {"HF_HOME": str(self._models)}
        self._cache.mkdir()
        self.download_seconds = 0.0

    def fill(self):
        """Stock goes first, and leaves the bytecode. The first warm start leaves its footprint."""
        for options in (RIVAL, "", ""):
            start = self.time("local", options)
        self.download_seconds = start.phases["server imports"]

    def time(self, part, options):
        cluster, slowfs = self._cluster, environment("slowfs") / "slowfs"
        slow = {"weights": [self._models], "environment": [self._models, self._site]}.get(part, [])
        host = cluster.host(setup=" && ".join(["true", *(f"{slowfs} {each}" for each in slow)]))
        prefix, env = [WARMSTART, "run", *options.split()], {}
        if options == RIVAL:
            prefix, env = [], {"PYTHONPATH": str(WORKLOADS / "load_repair")}
            env |= {"VLLM_CACHE_ROOT": str(self._cache), "TMPDIR": str(self._cache)}
        if part == "hub":
            self._hub.rate = self._size / self.download_seconds
            env |= {"HF_HOME": str(cluster.shared / "empty")}
        self._hub.sent.clear()
        start = timing.vllm(cluster, prefix, host, env)
        assert self._hub.sent.count("model.safetensors") <= 1
        print(f"{part}, {options or 'warmstart'}: {start}", file=sys.stderr, flush=True)
        host.close()
        shutil.rmtree(cluster.shared / "empty", ignore_errors=True)
        return start


def spread(values, digits):
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=PARTS, action="append")
    args = parser.parse_args()
    parts = [part for part in PARTS if part in ["local", *(args.only or PARTS)]]

    starts = defaultdict(list)
    with Cluster() as cluster, Hub() as hub:
        (bench := Bench(cluster, hub)).fill()
        for _ in range(args.rounds):
            for part in parts:
                for options in PARTS[part]:
                    starts[part, options].append(bench.time(part, options))

    print("| Files | Start | Seconds | CPU seconds | Compiles | Ratio, or share hidden |")
    print("| --- " * 6 + "|")
    for (part, options), row in starts.items():
        against = starts["local", ""] if part == "hub" else starts[part, RIVAL]
        pairs = [(ours.seconds, other.seconds) for ours, other in zip(row, against, strict=True)]
        if part == "hub":
            figures = [1 - (ours - other) / bench.download_seconds for ours, other in pairs]
        else:
            figures = [ours / other for ours, other in pairs]
        cells = [
            part,
            options or "warmstart",
            spread([each.seconds for each in row], 1),
            spread([each.cpu_seconds for each in row], 1),
            max(each.compiles for each in row),
            "" if options == RIVAL else spread(figures, 2),
        ]
        print(f"| {' | '.join(map(str, cells))} |")
    print(f"\nThe slow hub takes {bench.download_seconds:.1f} s to send the weights.")


if __name__ == "__main__":
    main()
