"""Compile one model on a Ray cluster of two nodes, and print PyTorch's counts as JSON.

ray_actors.py ADDRESS actors|serve|ranks STORE, or with no arguments just compile it here.
"""

import json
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


def on_ray(address, kind):
    import ray

    import warmstart

    env = warmstart.ray.runtime_env(store=sys.argv[3], key={"app": "lab"})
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
