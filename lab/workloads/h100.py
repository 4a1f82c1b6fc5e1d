"""Stands in for an H100, so that the real GPU compilers run on a machine that has none.

Code generation, Triton, ptxas and all the caches are real. The device, the loading of a kernel and
its timing are not.
"""

import contextlib
import re
import subprocess
import tempfile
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
searches = []


def stand_in_for_the_device():
    answers = {"get_device_properties": H100, "get_device_capability": (9, 0), "current_device": 0}
    answers |= {"get_compute_capability": 90, "synchronize": None}
    answers |= {"exchange_device": 0, "maybe_exchange_device": 0}
    for name, answer in answers.items():
        for owner in (torch.cuda, CudaInterface, CudaInterface.Worker):
            if hasattr(owner, name):
                setattr(owner, name, staticmethod(lambda *_, answer=answer: answer))
    stand_in_for_triton()
    torch.utils._triton.has_triton = lambda *_, **__: True


def stand_in_for_triton():
    """Its driver, which loads and launches nothing."""
    limits = {"max_shared_mem": H100.shared_memory_per_block_optin}
    utils = SimpleNamespace(
        get_device_properties=lambda _: limits,
        load_binary=lambda *_: (1, 1, 32, 0, H100.max_threads_per_block),
        unload_module=bool,
    )
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        launcher_cls=lambda *_: lambda *_: None,
        utils=utils,
    )
    triton.runtime.driver.set_active(driver)


def stand_in_for_launches():
    from torch._inductor.runtime import triton_helpers
    from torch._inductor.runtime import triton_heuristics as heuristics

    def make_launcher(result):
        def launch(*_, **__):
            assert result.kernel.asm["cubin"]

        result.kernel.n_regs = _registers(result.kernel.asm["cubin"])
        vars(launch).update(config=result.config, cache_hash=result.kernel.hash)
        vars(launch).update(n_regs=result.kernel.n_regs, n_spills=0, shared=0, store_cubin=False)
        return launch

    def time_all(tuner, *_, **__):
        """The last wins, which may be one that Inductor added for the kernel's registers."""
        searches.append(tuner)
        return {launcher: 1 / (1 + at) for at, launcher in enumerate(tuner.launchers)}

    triton_helpers.set_driver_to_gpu = lambda: None
    heuristics.StaticTritonCompileResult.can_statically_launch = staticmethod(lambda *_: None)
    heuristics.TritonCompileResult.make_launcher = make_launcher
    heuristics.CachingAutotuner.benchmark_all_configs = time_all


def stand_in_for_the_stopwatch():
    event = SimpleNamespace(record=lambda *_: None, synchronize=bool, elapsed_time=lambda _: 1.0)
    torch.cuda.Event = lambda **_: event
    torch.cuda.current_stream = lambda *_: SimpleNamespace(synchronize=bool)
    torch.cuda.stream = contextlib.nullcontext
    torch.cuda.is_current_stream_capturing = bool


def _registers(cubin):
    """As the driver would report them."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin), file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        return int(re.search(r"REG:(\d+)", subprocess.check_output(command, text=True))[1])


def kernels(function, *shapes):
    """The name and the source of each kernel that Inductor writes. Only the last size is fixed."""
    from torch._inductor.debug import DebugContext
    from torch._inductor.decomposition import select_decomp_table
    from torch._inductor.graph import GraphLowering
    from torch._inductor.virtualized import V
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental import symbolic_shapes as symbolic
    from torch.fx.experimental.proxy_tensor import make_fx

    mode, inputs = FakeTensorMode(shape_env=(sizes := symbolic.ShapeEnv())), []
    for shape in shapes:
        kinds = [*[symbolic.DimDynamic.DUCK] * (len(shape) - 1), symbolic.DimDynamic.STATIC]
        context = symbolic.StatelessSymbolicContext(dynamic_sizes=kinds)
        meta = mode.from_tensor(torch.empty(shape, device="meta"), symbolic_context=context)
        with mode:
            inputs.append(torch.empty(meta.shape, dtype=torch.bfloat16, device="cuda:0"))
    with mode:
        module = make_fx(function, select_decomp_table())(*inputs)
    graph = GraphLowering(module, example_inputs=inputs, shape_env=sizes, is_inference=True)
    with V.set_fake_mode(mode), V.set_graph_handler(graph), V.set_debug_handler(DebugContext()):
        graph.run(*inputs)
        code = graph.codegen()[0].value
    return re.findall(r"async_compile.triton\('(\w+)', '''(.*?)'''", code, re.DOTALL)
