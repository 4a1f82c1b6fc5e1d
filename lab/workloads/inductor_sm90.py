"""Inductor's Triton kernel for an H100, with its autotuning, on a machine that has no GPU.

Code generation, Triton, ptxas and all the caches are real. The device, the loading of a kernel and
its timing are stand-ins. It prints Triton's own count of compiles, and the count of searches.
"""

import json
import re
from types import SimpleNamespace

import torch
import torch.utils._triton
import triton
from torch._dynamo.device_interface import CudaInterface
from triton.backends.compiler import GPUTarget

H100 = SimpleNamespace(
    name="NVIDIA H100",
    major=9,
    minor=0,
    multi_processor_count=132,
    regs_per_multiprocessor=65_536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    shared_memory_per_block_optin=232_448,
    warp_size=32,
    total_memory=80 << 30,
    L2_cache_size=50 << 20,
    gcnArchName="",
)
hits, searches = [], []


def stand_in_for_the_device():
    answers = {"get_device_properties": H100, "get_device_capability": (9, 0), "current_device": 0}
    answers |= {"get_compute_capability": 90, "synchronize": None}
    answers |= {"exchange_device": 0, "maybe_exchange_device": 0}
    for name, answer in answers.items():
        for owner in (torch.cuda, CudaInterface, CudaInterface.Worker):
            if hasattr(owner, name):
                setattr(owner, name, staticmethod(lambda *_, answer=answer: answer))
    target = GPUTarget("cuda", 90, 32)
    driver = SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: 0)
    triton.runtime.driver.set_active(driver)
    torch.utils._triton.has_triton = lambda *_, **__: True


def stand_in_for_launches():
    from torch._inductor.runtime import triton_helpers
    from torch._inductor.runtime import triton_heuristics as heuristics

    def make_launcher(result):
        def launch(*_, **__):
            assert result.kernel.asm["cubin"]

        result.kernel.n_regs = 16
        vars(launch).update(config=result.config, cache_hash=result.kernel.hash)
        vars(launch).update(n_regs=16, n_spills=0, shared=0, store_cubin=False)
        return launch

    def time_all(tuner, *_, **__):
        searches.append(tuner)
        return {launcher: 1.0 + at for at, launcher in enumerate(tuner.launchers)}

    triton_helpers.set_driver_to_gpu = lambda: None
    heuristics.StaticTritonCompileResult.can_statically_launch = staticmethod(lambda *_: None)
    heuristics.TritonCompileResult.make_launcher = make_launcher
    heuristics.CachingAutotuner.benchmark_all_configs = time_all


def generate():
    from torch._inductor.debug import DebugContext
    from torch._inductor.graph import GraphLowering
    from torch._inductor.virtualized import V
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    with FakeTensorMode(shape_env=(shapes := ShapeEnv())) as mode:
        inputs = [torch.empty(1 << 20, device="cuda:0")]
        module = make_fx(lambda x: (torch.sin(x),))(*inputs)
    graph = GraphLowering(module, example_inputs=inputs, shape_env=shapes, is_inference=True)
    with V.set_fake_mode(mode), V.set_graph_handler(graph), V.set_debug_handler(DebugContext()):
        graph.run(*inputs)
        return graph.codegen()[0].value


def main():
    stand_in_for_the_device()
    stand_in_for_launches()
    from torch._inductor import async_compile, config

    config.compile_threads = 1
    triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
    [(name, source)] = re.findall(r"async_compile.triton\('(\w+)', '''(.*?)'''", generate(), re.S)
    async_compile.AsyncCompile().triton(name, source, device_str="cuda").run(stream=0)
    assert hits
    print(json.dumps({"compiled": hits.count(False), "searches": len(searches)}))


main()
