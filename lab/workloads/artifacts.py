"""Write a `standalone_compile` binary and a `save_cache_artifacts` blob into a directory."""

import sys
from pathlib import Path

import torch
from torch._inductor import standalone_compile
from torch.fx.experimental.proxy_tensor import make_fx


def wave(x):
    return (x.sin() * 2,)


x = torch.arange(8.0)
artifact = standalone_compile(make_fx(wave)(x), [x], dynamic_shapes="from_example_inputs")
artifact.save(path=f"{sys.argv[1]}/binary", format="binary")
torch.compile(wave)(x)
Path(sys.argv[1], "blob").write_bytes(torch.compiler.save_cache_artifacts()[0])
