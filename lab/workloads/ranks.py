"""One rank of a gloo job. Each compiles a shape of its own, and prints one JSON line.

As in real jobs, there is a collective inside the compile: it fails unless all ranks compile.
"""

import datetime
import json
import os

import torch
import torch.distributed as dist
from torch._dynamo.utils import counters
from torch._inductor import config, custom_graph_pass


class MeetOtherRanks(custom_graph_pass.CustomGraphPass):
    def __call__(self, graph):
        with torch.utils._python_dispatch._disable_current_modes():
            dist.monitored_barrier(compiling, timeout=datetime.timedelta(minutes=4))

    def uuid(self):
        return "meet"


place = {}
for prefix in ("OMPI_COMM_WORLD", "PMI"):
    if f"{prefix}_RANK" in os.environ:
        place["rank"] = int(os.environ[f"{prefix}_RANK"])
        place["world_size"] = int(os.environ[f"{prefix}_SIZE"])
dist.init_process_group("gloo", **place)
compiling, rank = dist.new_group(), dist.get_rank()
config.post_grad_custom_post_pass = MeetOtherRanks()
total = torch.compile(lambda x: (x + 1).sum())(torch.ones(8 * (rank + 1)))
dist.all_reduce(total)
compiled = counters["inductor"]["fxgraph_cache_miss"]
print(json.dumps({"rank": rank, "graphs_compiled": compiled, "total": total.item()}) + "\n", end="")
dist.destroy_process_group()
