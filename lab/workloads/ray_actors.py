"""Compile one model on a Ray cluster of two nodes, and print PyTorch's counts as JSON.

ray_actors.py ADDRESS actors|serve|ranks|hooks STORE, or with no arguments just compile it here.
"""

import copy
import json
import os
import subprocess
import sys


class Model:
    def __call__(self, rank=None):
        import torch
        from torch._dynamo.utils import counters

        if rank is not None:
            meeting = "tcp://10.99.0.1:29511"
            torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
        assert torch.compile(lambda x: (x + 1).sum())(torch.ones(8)) == 16
        if rank is not None:
            torch.distributed.barrier()
        return counters["inductor"]["fxgraph_cache_miss"]


class Hooked(Model):
    def __call__(self):
        return [super().__call__(), os.environ.get("HOOK")]

    def start_engine(self, address):
        """As vLLM's engine does under ray.serve.llm: a new job, with the replica's runtime_env."""
        import ray

        code = (
            "import json, os, ray, sys; ray.init(sys.argv[1], runtime_env=json.loads(sys.argv[2]));"
            "task = lambda: [sys.modules['faulthandler'].is_enabled(), __import__('torch') and "
            "'/warmstart-' in os.environ['TORCHINDUCTOR_CACHE_DIR']];"
            "print(json.dumps(ray.get(ray.remote(task).options(num_cpus=0).remote())))"
        )
        env = json.dumps(ray.get_runtime_context().runtime_env)
        out = subprocess.check_output([sys.executable, "-c", code, address, env], text=True)
        return json.loads(next(line for line in out.splitlines() if line.startswith("[")))


def with_hooks(ray, address, env):
    """Another setup hook: beside ours, in the job above ours, and as a library sets it."""
    hook = {"worker_process_setup_hook": lambda: os.environ.update(HOOK="ran")}
    actor, results = ray.remote(Hooked).options, []
    for of_job, of_actor in (copy.deepcopy(env) | hook, {}), (hook, env):  # Ray writes into it
        with ray.init(address, runtime_env=of_job):
            results.append(
                ray.get(actor(num_cpus=1, runtime_env=of_actor).remote().__call__.remote())
            )
    with ray.init(address):
        replica = actor(runtime_env=env | {"worker_process_setup_hook": "faulthandler.disable"})
        return [*results, ray.get(replica.remote().start_engine.remote(address))]


def on_ray(address, kind):
    import ray

    import warmstart

    env = warmstart.ray.runtime_env(store=sys.argv[3], key={"app": "lab"})
    if kind == "hooks":
        return with_hooks(ray, address, env)
    if kind == "serve":
        from ray import serve

        ray.init(address)
        serve.start(proxy_location="Disabled")
        replica = serve.deployment(Model, ray_actor_options={"runtime_env": env})
        counts = [serve.run(replica.bind(), route_prefix=None).remote().result()]
        serve.shutdown()
        return counts
    ray.init(address, runtime_env=env)
    ranks = [0, 1] if kind == "ranks" else [None] * 4
    nodes = [{f"node{index % 2}": 1} for index in range(len(ranks))]
    actors = [ray.remote(Model).options(num_cpus=1, resources=node).remote() for node in nodes]
    return ray.get([actor.__call__.remote(rank) for actor, rank in zip(actors, ranks, strict=True)])


print(json.dumps(on_ray(*sys.argv[1:3]) if sys.argv[1:] else Model()()))
