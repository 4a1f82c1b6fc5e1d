import json
import os

import torch
from shop import pieces
from torch._dynamo.utils import counters
from torch.utils import cpp_extension

in_script = pieces.identity("in_script")
in_script.register_autograd(lambda ctx, grad: grad * 101)  # script
PIECES = {"script": lambda: pieces.gradient(lambda x: in_script(x)), **pieces.ALL}

real_build = cpp_extension._run_ninja_build


def build(*args, **kwargs):
    counters["inductor"]["fxgraph_cache_miss"] += 1
    return real_build(*args, **kwargs)


cpp_extension._run_ninja_build = build
results, compiled = {}, {}
for name, piece in PIECES.items():
    if name in os.environ["PIECES"].split():
        counters.clear()
        torch.compiler.reset()
        results[name] = piece()
        compiled[name] = counters["inductor"]["fxgraph_cache_miss"]
print(json.dumps({"results": results, "compiled": compiled}))
