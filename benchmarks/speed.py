"""vLLM under warmstart beside the best-tuned stock start, and what each speed-up gains.

The rival has its cache in place, bytecode, and the load repair. Run it as root, on an idle machine.
"""

import argparse
import shutil
import sys
from collections import defaultdict

import timing
from cluster import WARMSTART, WORKLOADS, Cluster, environment
from hub import Hub
from serving import MODEL, model_files
from timing import spread
from warmstart.probe import switches

RIVAL, STOCK, OURS = "the rival", "stock", ""
_IN_OTHER_PARTS = "stack", "compiler-tests"
# Each part's starts, by their options. Its ratios are to the first.
PARTS = {
    "cold": [STOCK, OURS, "--without stack"],
    "local": [RIVAL, OURS],
    "hub": [OURS, "--no-prefetch"],
    "weights": [RIVAL, OURS, "--no-prefetch"],
    "environment": [RIVAL, OURS, "--no-readahead"],
    "four": [STOCK, OURS],
    "bytecode": [OURS, "--no-bytecode"],
    "script": [RIVAL, OURS, "--without compiler-tests"],
    "switches": [
        *(OURS, "--no-standby"),
        *(f"--without {name}" for name in switches.NAMES if name not in _IN_OTHER_PARTS),
    ],
}


class Bench:
    def __init__(self, cluster, hub, images):
        self._cluster, self._hub, self._images = cluster, hub, images
        self._models, self._cache = cluster.shared / "models", cluster.shared / "rival"
        self._site = next(environment("vllm").parent.glob("lib/*/site-packages"))
        hub.push(MODEL, files := model_files())
        self._size = len(files["model.safetensors"])
        cluster.env |= hub.env | {"HF_HOME": str(self._models)}
        cluster.start([environment("vllm") / "hf", "download", MODEL]).finish()
        self.download_seconds = 0.0

    def fill(self, parts):
        """What the cold part has not left already. The first warm start leaves its footprint."""
        if not self._cache.exists() and any(RIVAL in PARTS[part] for part in parts):
            self.time("cold", STOCK)
        if not self._cluster.store.exists():
            self.time("cold", OURS)
        self.download_seconds = self.time("local", OURS).phases["server imports"]
        if "bytecode" in parts:  # in a store of its own, or every start would fetch that
            shutil.copytree(self._cluster.store, self._cluster.shared / "bare")
            self.time("bytecode", OURS)
        for options in (RIVAL, OURS, OURS) if "script" in parts else ():
            self.time("script", options)

    def time(self, part, options):
        slowfs, scratch = environment("slowfs") / "slowfs", self._cluster.shared / "scratch"
        slow = {"weights": [self._models], "environment": [self._models, self._site]}.get(part, [])
        host = self._cluster.host(setup=" && ".join(["true", *(f"{slowfs} {f}" for f in slow)]))
        prefix = [] if options in (RIVAL, STOCK) else [WARMSTART, "run", *options.split()]
        prefix = [*self._images[False], *prefix] if part == "bytecode" else prefix
        env = self._prepare(part, options, scratch)
        self._hub.sent.clear()
        if part == "script":
            start = timing.workload(self._cluster, prefix, host, env)
        else:
            start = timing.vllm(self._cluster, prefix, host, env, count=4 if part == "four" else 1)
        assert self._hub.sent.count("model.safetensors") == (part == "hub")
        print(f"{part}, {options or 'warmstart'}: {start}", file=sys.stderr, flush=True)
        host.close()
        shutil.rmtree(scratch, ignore_errors=True)
        return start

    def _prepare(self, part, options, scratch):
        """Empties what this start must find empty, and returns its variables."""
        if options in (RIVAL, STOCK):
            cache = scratch if part == "four" else self._cache
            env = {"VLLM_CACHE_ROOT": str(cache), "TMPDIR": str(cache)}
            if options == RIVAL:
                return env | {"PYTHONPATH": str(WORKLOADS / "load_repair")}
            shutil.rmtree(cache, ignore_errors=True)
            cache.mkdir()
            return env
        if (part, options) == ("cold", OURS):
            shutil.rmtree(self._cluster.store, ignore_errors=True)
        elif part in ("cold", "four"):
            return {"WARMSTART_STORE": str(scratch)}
        elif part == "bytecode":
            return {"WARMSTART_STORE": str(self._cluster.shared / "bare")}
        elif part == "hub":
            self._hub.rate = self._size / self.download_seconds
            return {"HF_HOME": str(scratch)}
        return {}


def measure(bench, parts, rounds):
    """The cold part goes first, since it fills the caches.

    Four servers go last, since they push the packages out of the page cache.
    """
    starts = defaultdict(list)

    def take_turns(parts):
        for _ in range(rounds):
            for part in parts:
                for options in PARTS[part]:
                    starts[part, options].append(bench.time(part, options))

    take_turns([part for part in parts if part == "cold"])
    bench.fill(parts)
    take_turns([part for part in parts if part not in ("cold", "four")])
    take_turns([part for part in parts if part == "four"])
    return starts


def print_table(starts, download_seconds):
    print("| Part | Start | Seconds | CPU seconds | Compiles | Ratio, or share hidden |")
    print("| --- " * 6 + "|")
    for (part, options), row in starts.items():
        against = starts["local", OURS] if part == "hub" else starts[part, PARTS[part][0]]
        pairs = [(ours.seconds, other.seconds) for ours, other in zip(row, against, strict=True)]
        if part == "hub":
            figures = [1 - (ours - other) / download_seconds for ours, other in pairs]
        else:
            figures = [ours / other for ours, other in pairs]
        cells = [
            part,
            options or "warmstart",
            spread([each.seconds for each in row], 1),
            spread([each.cpu_seconds for each in row], 1) if row[0].cpu_seconds else "",
            max(each.compiles for each in row),
            "" if row is against else spread(figures),
        ]
        print(f"| {' | '.join(map(str, cells))} |")
    memory = max(each.supervisor_mb for row in starts.values() for each in row)
    print(f"\nThe slow hub takes {download_seconds:.1f} s to send the weights.")
    print(f"The supervisor and its keeper took at most {memory:.0f} MB.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=PARTS, action="append")
    args = parser.parse_args()
    wanted = set(args.only or PARTS)
    parts = [part for part in PARTS if part in wanted or (part == "local" and "hub" in wanted)]

    with timing.images() as images, Cluster() as cluster, Hub() as hub:
        starts = measure(bench := Bench(cluster, hub, images), parts, args.rounds)
    print_table(starts, bench.download_seconds)


if __name__ == "__main__":
    main()
