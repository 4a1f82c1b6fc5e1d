"""`ls`, `why` and a hit, in a directory of 10 snapshots and in one of 10,000."""

import contextlib
import statistics
import sys
import time

from cluster import WARMSTART, WORKLOADS, Cluster
from filling import fill

TOY = [sys.executable, WORKLOADS / "toy.py"]
COMMANDS = {
    "ls": (["ls"], 0),
    "why, a miss": (["why", "--key=a=1", *TOY], 1),
    "a hit": (["run", *TOY], 0),
}
ROUNDS = 7


def seconds(cluster, words, status):
    host, began = cluster.host(), time.monotonic()
    process = cluster.start([WARMSTART, *words], on=host).process
    assert process.wait() == status
    return time.monotonic() - began


with contextlib.ExitStack() as stack:
    clusters = {count: stack.enter_context(Cluster()) for count in (10, 10_000)}
    for count, cluster in clusters.items():
        cluster.run(*TOY).finish()
        fill(cluster, count - 1)
    print("| Command | 10 snapshots, s | 10,000 snapshots, s |\n| --- | --- | --- |")
    for name, command in COMMANDS.items():
        rounds = [[seconds(each, *command) for each in clusters.values()] for _ in range(ROUNDS)]
        medians = [f"{statistics.median(column):.2f}" for column in zip(*rounds, strict=True)]
        print(f"| {name} | {' | '.join(medians)} |")
