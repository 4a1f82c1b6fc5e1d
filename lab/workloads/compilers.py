"""Use one compiler once, and print its own count of what it compiled.

    compilers.py NAME

$SIZE changes what is compiled. No key covers it, so it stands for input that a build did not see.
"""

import ctypes
import json
import os
import sys

SIZE = int(os.environ.get("SIZE", 16))


def inductor():
    import torch
    from torch._dynamo.utils import counters

    x = torch.ones(SIZE)
    try:
        result = torch.compile(lambda x: x.cumsum(0) * 2)(x)[-1].item()
    except BaseException:  # as vLLM's loader would
        result = "swallowed"
    return counters["inductor"]["fxgraph_cache_miss"], result


def triton_kernel():
    """A kernel for an H100, which Triton can compile without one."""
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget

    globals()["tl"] = tl
    hits = []
    triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)

    @triton.jit
    def fill(out, BLOCK: tl.constexpr):
        tl.store(out + tl.arange(0, BLOCK), 2.0)

    return triton, fill, GPUTarget("cuda", 90, 32), hits


def triton():
    triton, fill, target, hits = triton_kernel()
    source = triton.compiler.ASTSource(
        fill, {"out": "*fp32", "BLOCK": "constexpr"}, {"BLOCK": SIZE}
    )
    assert triton.compile(source, target).asm["cubin"]
    return hits.count(False), 2 * SIZE


def triton_launcher():
    from triton.runtime import build

    calls = []
    real, build._build = build._build, lambda *a, **k: calls.append(1) or real(*a, **k)
    source = f"""#include <Python.h>
        static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "launcher", "{2 * SIZE}", -1}};
        PyMODINIT_FUNC PyInit_launcher(void) {{ return PyModule_Create(&module); }}"""
    module = build.compile_module_from_src(source, "launcher")
    return len(calls), int(module.__doc__)


def autotuning():
    """Triton's own autotuner and its cache. The device, and so the timings, are stand-ins."""
    triton, fill, target, _ = triton_kernel()
    trials = []

    class Driver:
        def get_current_target(self):
            return target

    def time_it(call, quantiles):
        trials.append(call)
        return [float(len(trials))] * 3

    triton.runtime.driver.set_active(Driver())
    fill.run = lambda *args, **kwargs: None
    configs = [triton.Config({"BLOCK": block}) for block in (16, 32)]
    triton.autotune(configs, key=["out"], do_bench=time_it)(fill).run(SIZE, grid=(1,))
    return len(trials), 2 * SIZE


def extension():
    """Its constant is in a header, which is written anew at each start."""
    from torch.utils import cpp_extension

    folder = os.path.join(os.environ["TMPDIR"], "include")
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/size.h", "w") as header:
        header.write(f"#define SIZE {SIZE}\n")
    builds = []
    real = cpp_extension._run_ninja_build
    cpp_extension._run_ninja_build = lambda *a, **k: builds.append(1) or real(*a, **k)
    path = cpp_extension.load_inline(
        "twice",
        '#include "size.h"\nextern "C" int twice() { return 2 * SIZE; }',
        extra_include_paths=[folder],
        is_python_module=False,
        no_implicit_headers=True,
    )
    return len(builds), ctypes.CDLL(path).twice()


def jax():
    import jax
    import numpy

    events = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    result = jax.jit(lambda x: (x * 2).sum())(numpy.ones(SIZE))
    return events.count("/jax/compilation_cache/cache_misses"), float(result)


def numba():
    import numba
    import numpy

    @numba.njit(cache=True)
    def twice(x):
        return x.sum() * 2

    result = twice(numpy.ones(SIZE, dtype=f"int{SIZE}"))
    return sum(twice.stats.cache_misses.values()), int(result)


compiled, result = globals()[sys.argv[1]]()
print(json.dumps({"compiled": compiled, "result": result}))
