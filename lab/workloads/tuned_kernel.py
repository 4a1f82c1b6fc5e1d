"""An autotuned Triton kernel on the stand-in GPU. It prints its trials, and its calls of the hook
that resets its output. $WITH is `dtype` or `pre_hook`, neither of which Triton itself can cache.
"""

import json
import os

import torch
import triton
from triton import language as tl

trials, resets, extra = [], [], os.environ.get("WITH")


class Total(torch.Tensor):
    def zero_(self):
        resets.append(len(trials))


@triton.autotune(
    [triton.Config({}, n, pre_hook=bool if extra == "pre_hook" else None) for n in (1, 2)],
    key=["TYPE"] if extra == "dtype" else [],
    reset_to_zero=["out"],
    do_bench=lambda call, quantiles: trials.append(call) or [1.0, 1.0, 1.0],
)
@triton.jit
def count(out, TYPE: tl.constexpr):
    tl.atomic_add(out, tl.full([], 1, TYPE))


count[(1,)](torch.empty(1, device="cuda").as_subclass(Total), tl.float32)
print(json.dumps({"trials": len(trials), "resets": len(resets)}))
