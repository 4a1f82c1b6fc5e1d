"""`ls`, `why` and a hit, in a directory of 10 snapshots and in one of 10,000."""

import contextlib
import statistics
import sys
import time

import msgspec

from cluster import WARMSTART, WORKLOADS, Cluster
from warmstart.identity.key import Key
from warmstart.snapshot.manifest import digest, encode_head
from warmstart.snapshot.stored import Snapshots
from warmstart.store import open_store

TOY = [sys.executable, WORKLOADS / "toy.py"]
COMMANDS = {
    "ls": (["ls"], 0),
    "why, a miss": (["why", *TOY, "--size=2"], 1),
    "a hit": (["run", *TOY], 0),
}
ROUNDS = 7


def fill(cluster, count):
    """One real snapshot, and copies of it under other keys, each with 200 packages."""
    snapshots = Snapshots(open_store(str(cluster.store)), cluster.run(*TOY).finish().report["key"])
    download = snapshots.open(snapshots.list()[0])
    manifest, body = download.manifest, b"".join(list(download.verified_bytes())[1:])
    packages = {f"package:library-{number}": "1.2.3" for number in range(200)}
    for number in range(count - 1):
        factors = manifest.factors | packages | {"key:n": str(number)}
        key = Key.of({"key:n": str(number)}).digest
        head = encode_head(msgspec.structs.replace(manifest, key=key, factors=factors), None)
        (folder := cluster.store / "v1/snapshots" / key).mkdir()
        (folder / f"1-{digest(head)}").write_bytes(head + body)


def seconds(cluster, words, status):
    host, began = cluster.host(), time.monotonic()
    process = cluster.start([WARMSTART, *words], on=host).process
    assert process.wait() == status
    return time.monotonic() - began


with contextlib.ExitStack() as stack:
    clusters = {count: stack.enter_context(Cluster()) for count in (10, 10_000)}
    for count, cluster in clusters.items():
        fill(cluster, count)
    print("| Command | 10 snapshots, s | 10,000 snapshots, s |\n| --- | --- | --- |")
    for name, command in COMMANDS.items():
        rounds = [[seconds(each, *command) for each in clusters.values()] for _ in range(ROUNDS)]
        medians = [f"{statistics.median(column):.2f}" for column in zip(*rounds, strict=True)]
        print(f"| {name} | {' | '.join(medians)} |")
