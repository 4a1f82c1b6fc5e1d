"""`warmstart.Cache` beside diskcache on a local disk, in operations a second."""

import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time

import diskcache

import warmstart

ROUNDS = 3
OPEN = {
    "diskcache": lambda folder: diskcache.Cache(folder, size_limit=4 << 30),
    "warmstart": lambda folder: warmstart.Cache(
        "b", f"{folder}/s", work_dir=folder, size_limit=4 << 30
    ),
}


def work(kind, folder, keys, size, together, results):
    """Each phase's start and end. Writes are timed until `set` returns, and until `close` does."""
    cache, value, times = OPEN[kind](folder), os.urandom(size), []
    together.wait()
    began = time.monotonic()
    for key in keys:
        cache.set(key, value, retry=True)
    times.append((began, time.monotonic()))
    cache.close()
    times.append((began, time.monotonic()))
    random.Random(0).shuffle(keys)
    together.wait()
    began = time.monotonic()
    for key in keys:
        assert len(cache[key]) == size
    results.put([*times, (began, time.monotonic())])


def rates(kind, folder, count, size, processes):
    together, results = multiprocessing.Barrier(processes), multiprocessing.SimpleQueue()
    keys = [os.urandom(8).hex() for _ in range(count)]
    workers = [
        multiprocessing.Process(
            target=work, args=(kind, folder, keys[i::processes], size, together, results)
        )
        for i in range(processes)
    ]
    for worker in workers:
        worker.start()
    phases = zip(*[results.get() for _ in workers], strict=True)
    for worker in workers:
        worker.join()
    return [count / (max(end for _, end in each) - min(each)[0]) for each in phases]


def medians(rounds):
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def compare(label, count, size, processes):
    rounds = {kind: [] for kind in OPEN}
    for _ in range(ROUNDS):
        for kind in OPEN:
            with tempfile.TemporaryDirectory() as folder:
                os.sync()
                rounds[kind].append(rates(kind, folder, count, size, processes))
    theirs, ours = map(medians, rounds.values())
    cells = [f"{b:,.0f} / {a:,.0f} = {b / a:.2f}" for a, b in zip(theirs, ours, strict=True)]
    print(f"| {label} | {processes} | {' | '.join(cells)} |", flush=True)


def scale():
    """Microseconds for an operation, in two caches that are measured by turns."""
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        folders = {10_000: small, 100_000: large}
        for count, folder in folders.items():
            rates("warmstart", folder, count, 1000, 4)
        rounds = {count: [] for count in folders}
        for _ in range(2 * ROUNDS + 1):
            for count, folder in folders.items():
                rounds[count].append(rates("warmstart", folder, 500, 1000, 1))
    print("\n| Entries | Write µs | Write and flush µs | Read µs |\n| --- | --- | --- | --- |")
    for count, measured in rounds.items():
        print(f"| {count:,} | {' | '.join(f'{1e6 / rate:.0f}' for rate in medians(measured))} |")


if __name__ == "__main__":
    print("| Value | Processes | Writes | Writes, flushed | Reads |\n" + "| --- " * 5 + "|")
    for processes in (1, 8):
        compare("1 kB", 4000, 1000, processes)
        compare("1 MB", 200, 1_000_000, processes)
    if "--no-scale" not in sys.argv:
        scale()
