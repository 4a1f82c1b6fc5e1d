"""Two ranks on two stand-in GPUs run the same kernels, and print what each compiled and chose."""

import json
import os
import tempfile

import torch
import triton
from torch import distributed
from triton import language as tl

CONFIGS = [triton.Config({"BLOCK": 16 << n}, num_warps=w) for n in range(4) for w in (1, 2)]


@triton.autotune(CONFIGS, key=["size"])
@triton.jit
def fill(out, size, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), 1.0)


def meet(call, quantiles):
    """As a kernel that is itself a collective, it cannot be timed by one rank alone."""
    distributed.barrier()
    return triton.testing.do_bench(call, quantiles=quantiles)


def rank(index, meeting):
    from torch._inductor import config
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner as Tuner

    distributed.init_process_group("gloo", f"file://{meeting}", rank=index, world_size=2)
    torch.cuda.set_device(index)
    compiled, tuners, real = [], [], Tuner.run
    triton.knobs.compilation.listener = lambda cache_hit, metadata, **_: (
        cache_hit or compiled.append(metadata["hash"])
    )
    Tuner.run = lambda tuner, *a, **k: tuners.append(tuner) or real(tuner, *a, **k)
    config.compile_threads, config.coordinate_descent_tuning = 1, True
    config.triton.autotune_at_compile_time = False

    distributed.barrier()
    fill[(1,)](data := torch.empty(1 << 16, device="cuda"), 128)
    together = triton.autotune(CONFIGS[:2], key=["size"], do_bench=meet)(fill.fn)
    for size in ((256, 512), (1024, 256))[index]:  # the second rank's last is the first one's first
        together[(1,)](data, size)
    together[(1,)](data, 256)
    torch.compile(lambda x: x.sin())(data)

    chosen = [fill.best_config, together.best_config, tuners[0].launchers[0].config]
    both = [None, None]
    distributed.all_gather_object(both, {"compiled": compiled, "chosen": [*map(str, chosen)]})
    if index == 0:
        print(json.dumps(both))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(rank, (os.path.join(folder, "meeting"),), nprocs=2)
