"""Restores 1 GB from a registry, in turns with `crane blob | zstd -dc | tar -x`."""

import json
import statistics
import subprocess
import sys
import time

import registries
from cluster import WARMSTART, Cluster, environment
from stores import PEAK

ROUNDS = 5
# 1 GB that halves when compressed: 10 large files, and 10,000 small ones.
FILL = """
import os, pathlib
from _warmstart_probe import supervisor
root = pathlib.Path(os.environ["TRITON_CACHE_DIR"])
if not supervisor.look_up(root.exists):
    with supervisor.compiling("toy", "kernel large"):
        for i in range(10_010):
            (root / f"{i // 10:052}").mkdir(parents=True, exist_ok=True)
            code = os.urandom(25 * 10**6 if i < 10 else 25_000).hex()
            (root / f"{i // 10:052}/{i:040}").write_text(code)
"""


def main():
    with registries.registry() as server, Cluster() as cluster:
        repository, crane = f"{server.host}/cache", environment("crane") / "crane"
        cluster.env |= server.env | {"WARMSTART_STORE": f"oci://{repository}"}
        cluster.env["WARMSTART_NO_BYTECODE"] = "1"

        def ask(*words):
            return subprocess.check_output([crane, *words], env=cluster.env, text=True)

        def timed(*argv):
            host, began = cluster.host(), time.monotonic()
            job = cluster.start([sys.executable, "-c", PEAK, *argv], on=host).finish()
            seconds = time.monotonic() - began
            host.close()
            return seconds, float(job.out)

        _, peak = timed(WARMSTART, "run", sys.executable, "-c", FILL)
        [tag] = [each for each in ask("ls", repository).split() if "snapshots" in each]
        [layer] = json.loads(ask("manifest", f"{repository}:{tag}"))["layers"]
        print(f"published 1 GB as {layer['size'] / 1e6:.0f} MB, in {peak:.0f} MB of memory")
        pipe = f'{crane} blob {repository}@{layer["digest"]} | zstd -dc | tar -x -C "$TMPDIR"'
        rounds = [
            (timed(WARMSTART, "pull", sys.executable, "-c", FILL), timed("sh", "-c", pipe))
            for _ in range(ROUNDS)
        ]
    ratios = [ours / theirs for (ours, _), (theirs, _) in rounds]
    ours, theirs = (statistics.median(each[i][0] for each in rounds) for i in (0, 1))
    print(
        f"`warmstart pull` takes {ours:.1f} s and the pipeline {theirs:.1f} s: "
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}), "
        f"in at most {max(each[0][1] for each in rounds):.0f} MB"
    )


if __name__ == "__main__":
    main()
