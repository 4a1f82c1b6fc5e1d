"""Cold and borrowed starts with S3 or a registry 30 ms away. It takes part names."""

import contextlib
import json
import resource
import sys
import time
from pathlib import Path

import registries
import servers
from cluster import WARMSTART, WORKLOADS, Cluster, environment
from distance import relay
from filling import fill
from timing import spread

ROUND_TRIP, ROUNDS, KEYS = 0.03, 5, 200
RUN = [WARMSTART, "run"]
TOY = [sys.executable, WORKLOADS / "toy.py"]
TORCH = [environment("vllm") / "python", WORKLOADS / "compilers.py", "inductor"]
SMALL_COMPILES = """import jax, json, numpy, sys
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
for number in range(int(sys.argv[1])):
    jax.jit(lambda x: jax.numpy.sin(x * number).sum())(numpy.ones(8))
print(json.dumps({"compiled": events.count("/jax/compilation_cache/cache_misses")}))
"""


@contextlib.contextmanager
def s3():
    """Like `registry`, it yields the relay, the variables for it, and the start of a URL."""
    with servers.minio() as server, relay(server.port, ROUND_TRIP) as far:
        env = server.env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{far.port}"}
        yield far, env, f"s3://{server.bucket()}"


@contextlib.contextmanager
def registry():
    with registries.registry() as server, relay(server.port, ROUND_TRIP) as far:
        login = {"auths": {f"127.0.0.1:{far.port}": {"auth": registries.AUTH}}}
        Path(server.env["DOCKER_CONFIG"], "config.json").write_text(json.dumps(login))
        yield far, server.env, f"oci://127.0.0.1:{far.port}"


STORES = {"S3": s3, "Registry": registry}


def start(cluster, argv, compiles, **env):
    """On a fresh host. Returns its seconds, and those of CPU in all of its processes."""
    host = cluster.host()
    began, cpu = time.monotonic(), _cpu_seconds()
    job = cluster.start(argv, on=host, env=env)
    job.process.wait()
    taken = time.monotonic() - began, _cpu_seconds() - cpu
    host.close()
    assert job.result["compiled"] == compiles, job.err
    return taken


def _cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def cold():
    print("| Store | Compiles | Stock, s | Time, of stock's | CPU, of stock's |")
    print("| --- " * 5 + "|")
    for name, store in STORES.items():
        with store() as (_, env, url), Cluster() as cluster:
            cluster.env |= env | {"JAX_PLATFORMS": "cpu"}
            stock = {"JAX_COMPILATION_CACHE_DIR": str(cluster.shared / "local/cache")}
            stock["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
            for count, rounds in ((100, ROUNDS), (1000, 3)):
                command = [environment("newest") / "python", "-c", SMALL_COMPILES, count]
                pairs = [
                    (
                        start(cluster, command, count, **stock),
                        start(cluster, [*RUN, f"--store={url}/{count}-{each}", *command], count),
                    )
                    for each in range(rounds)
                ]
                ratios = [spread([ours[i] / theirs[i] for theirs, ours in pairs]) for i in (0, 1)]
                seconds = spread([theirs[0] for theirs, _ in pairs], 1)
                print(f"| {name} | {count:,} | {seconds} | {' | '.join(ratios)} |", flush=True)


def borrowed():
    other = [TORCH[0], "-c", f"import runpy; runpy.run_path({str(TORCH[1])!r})", TORCH[2]]
    print("| Store | An exact hit, s | Borrowed by another program, of that |\n| --- | --- | --- |")
    for name, store in STORES.items():
        with store() as (_, env, url), Cluster() as cluster:
            cluster.env |= env | {"WARMSTART_STORE": f"{url}/cache"}
            cluster.run(*TORCH).finish()
            pairs = [
                [start(cluster, [*RUN, *command], 0)[0] for command in (TORCH, other)]
                for _ in range(ROUNDS)
            ]
            hits, ratios = [hit for hit, _ in pairs], [lent / hit for hit, lent in pairs]
            print(f"| {name} | {spread(hits, 1)} | {spread(ratios)} |", flush=True)


def miss():
    """A run that compiles one kernel. With `--read-only`, its requests are those of the miss."""
    with registry() as (far, env, url), Cluster() as cluster:
        cluster.env |= env | {"WARMSTART_NO_BYTECODE": "1"}
        cluster.run(*TOY).finish()
        fill(cluster, KEYS - 1)
        cluster.start([WARMSTART, "copy", cluster.store, f"{url}/cache"]).finish()
        for options in (["--read-only"], []):
            far.requests.clear()
            argv = [*RUN, f"--store={url}/cache", "--key=n=new", *options, *TOY]
            start(cluster, argv, ["main"], TOY_SECONDS="1")
            what = "misses" if options else "misses, is elected and publishes"
            print(f"A run that {what} in a registry of {KEYS} keys: {len(far.requests)} requests")


for part in sys.argv[1:] or ("cold", "borrowed", "miss"):
    {"cold": cold, "borrowed": borrowed, "miss": miss}[part]()
