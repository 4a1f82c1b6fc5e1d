"""Borrowed starts beside exact hits and stock, and how the store grows. It takes part names."""

import sys
import time

from cluster import WARMSTART, WORKLOADS, Cluster, environment
from filling import fill
from timing import spread

ROUNDS, RUNS, EDITS = 7, 100, 200
TORCH = [environment("vllm") / "python", WORKLOADS / "compilers.py", "inductor"]
# Four graphs that never change, and one that each edit does.
SCRIPT = """import jax, numpy, json{imports}
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
for number in (-1, -2, -3, -4, {edit}):
    jax.jit(lambda x: jax.numpy.sin(x * number).sum())(numpy.ones(8))
print(json.dumps({{"compiled": events.count("/jax/compilation_cache/cache_misses")}}))
"""


def start(cluster, argv, on=None, **options):
    """Its seconds, its framework's count of compiles, and its job. As a rule on a fresh host."""
    host = on or cluster.host()
    began = time.monotonic()
    job = cluster.start(argv, on=host, **options)
    job.process.wait()
    seconds = time.monotonic() - began
    if not on:
        host.close()
    return seconds, job.result["compiled"], job


def starts():
    print("| Snapshots | Start | Seconds | Of an exact hit |\n| --- | --- | --- | --- |")
    for count in (10, 10_000):
        with Cluster() as cluster:
            run, kept = [WARMSTART, "run"], cluster.host()
            start(cluster, TORCH, on=kept)
            start(cluster, [*run, *TORCH])
            fill(cluster, count - len(cluster.all_snapshots()))
            by_lookup = [
                TORCH[0],
                "-c",
                f"import runpy; runpy.run_path({str(TORCH[1])!r})",
                TORCH[2],
            ]
            kinds = {
                "An exact hit": ([*run, *TORCH], None),
                "Borrowed, with a new `--lr`": ([*run, *TORCH, "--lr=2"], None),
                "The same, strict": ([*run, "--error-on-compile", *TORCH, "--lr=2"], None),
                "Borrowed by another program": ([*run, *by_lookup], None),
                "Stock, its cache in place": (TORCH, kept),
            }
            times = {name: [] for name in kinds}
            for _ in range(ROUNDS):
                for name, (argv, host) in kinds.items():
                    seconds, compiled, _ = start(cluster, argv, on=host)
                    assert not compiled, name
                    times[name].append(seconds)
            for name, each in times.items():
                ratios = [a / b for a, b in zip(each, times["An exact hit"], strict=True)]
                print(f"| {count:,} | {name} | {spread(each)} | {spread(ratios)} |", flush=True)


def stored(cluster):
    """All but the bytecode, which is one snapshot for the whole environment."""
    bytecode = {*cluster.all_snapshots()} - {*cluster.snapshots()}
    files = [path for path in cluster.store.rglob("*") if path.is_file() and path not in bytecode]
    return sum(path.stat().st_size for path in files)


def options():
    with Cluster() as cluster:
        compiles, sizes = 0, []
        for number in range(RUNS):
            compiles += start(cluster, [WARMSTART, "run", *TORCH, f"--lr={number}"])[1]
            sizes.append(stored(cluster))
        print(f"{RUNS} values of --lr: {compiles} compiled; {sizes[0]:,} bytes, then {sizes[-1]:,}")


def edits():
    print(
        "| Edited | Compiles | Fetched, bytes | Used | Ratio | At worst | Store | Stock's cache |"
    )
    print("| --- " * 8 + "|")
    for edited in ("script", "module"):
        with Cluster() as cluster:
            print(f"| The {edited} | {' | '.join(_edit(cluster, edited))} |", flush=True)


def _edit(cluster, edited):
    command = [environment("newest") / "python", "-B", cluster.shared / "script.py"]
    cluster.env |= {"JAX_PLATFORMS": "cpu", "WARMSTART_NO_BYTECODE": "1"}
    kept, compiles, fetched = cluster.host(), 0, []
    stock = {"JAX_COMPILATION_CACHE_DIR": str(cluster.shared / "stock")}
    stock["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    for number in range(1, EDITS + 1):
        (cluster.shared / "module.py").write_text(f"NUMBER = {number}")
        how = ("", number) if edited == "script" else (", module", "module.NUMBER")
        (cluster.shared / "script.py").write_text(SCRIPT.format(imports=how[0], edit=how[1]))
        _, compiled, job = start(cluster, [WARMSTART, "run", *command])
        assert compiled == start(cluster, command, on=kept, env=stock)[1]
        compiles += compiled
        fetched.append(_fetched(job))
    _, compiled, job = start(cluster, [WARMSTART, "run", *command])
    assert not compiled
    alone = [WARMSTART, "run", "--store", cluster.shared / "alone", *command]
    used = start(cluster, alone)[2].report["published"][-1]["bytes"]
    in_stock = sum(path.stat().st_size for path in cluster.shared.glob("stock/*-cache"))
    ratios = [f"{size / used:.2f}" for size in (_fetched(job), max(fetched))]
    sizes = [f"{size:,}" for size in (_fetched(job), used, stored(cluster), in_stock)]
    return [str(compiles), *sizes[:2], *ratios, *sizes[2:]]


def _fetched(job):
    return sum(each["bytes"] for each in (*job.report["restored"], *job.report["borrowed"]))


for part in sys.argv[1:] or ("starts", "options", "edits"):
    {"starts": starts, "options": options, "edits": edits}[part]()
