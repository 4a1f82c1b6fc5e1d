"""One small kernel for an H100, by the real compiler that is named, on a machine with no GPU.

It prints how often that compiler says that it compiled. $SIZE makes it another kernel.
"""

import hashlib
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZE = int(os.environ.get("SIZE", "128"))
os.environ |= {"FLASHINFER_CUDA_ARCH_LIST": "9.0a", "CUTE_DSL_ARCH": "sm_90a"}
os.environ["CUDA_HOME"] = f"{sys.prefix}/cuda"


def _inductor(function, *shapes):
    import h100
    import triton
    from torch._inductor import async_compile, config

    hits, config.compile_threads = [], 1
    h100.stand_in_for_the_device()
    h100.stand_in_for_launches()
    triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
    for name, source in h100.kernels(function, *shapes):
        async_compile.AsyncCompile().triton(name, source, device_str="cuda").run(stream=0)
    assert hits
    return {"compiled": hits.count(False), "searches": len(h100.searches)}


def inductor():
    return _inductor(lambda x: (x.sin(),), [SIZE << 13])


def norm():
    """Gemma's norm, add and norm. It has one configuration, and needs over 32 registers."""

    def scaled(x, weight):
        return (x * (x.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()).to(weight.dtype) * weight

    def layer(x, residual, weight):
        total = scaled(x.float(), weight).float() + residual.float()
        return scaled(total, weight + 1), total.to(x.dtype)

    return _inductor(layer, [8192, 28 * SIZE], [8192, 28 * SIZE], [28 * SIZE])


def pool():
    from gpu_compilers import in_worker
    from torch._inductor import async_compile, config

    config.compile_threads = 2
    return async_compile.AsyncCompile.process_pool().submit(in_worker, SIZE).result()


def in_worker(size):
    import triton
    from triton.backends.compiler import GPUTarget

    hits, tl = [], triton.language
    globals()["tl"] = tl  # Triton looks names up there

    @triton.jit
    def fill(out, N: tl.constexpr):
        tl.store(out + tl.arange(0, N), 1.0)

    assert "compile_worker" in sys.argv[0]
    triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
    source = triton.compiler.ASTSource(fill, {"out": "*fp32", "N": "constexpr"}, {"N": size})
    triton.compile(source, GPUTarget("cuda", 90, 32))
    return {"compiled": hits.count(False)}


def flashinfer_module(name, header="/dev/null"):
    """Its source is generated, as those of FlashInfer's own modules are."""
    from flashinfer.jit import env, gen_jit_spec
    from flashinfer.jit.utils import write_if_different

    source = env.FLASHINFER_GEN_SRC_DIR / name / "fill.cu"
    kernel = f"__global__ void fill(float *out) {{ out[threadIdx.x] = {SIZE}; }}"
    write_if_different(source, f'#include "{header}"\n{kernel}\n')
    return gen_jit_spec(name, [source], extra_ldflags=["-Wl,--as-needed"])


def prepare_nvcc():
    """Returns a function that counts its runs. The linker wants a driver, if only an empty one."""
    folder = Path(tempfile.gettempdir(), "nvcc")
    folder.mkdir(exist_ok=True)
    log, own = folder / f"{os.getpid()}.log", Path(tempfile.mkdtemp())
    (own / "nvcc").write_text(
        '#!/bin/sh\necho >>"$RUNS"\n"$CUDA_HOME/bin/nvcc" "$@" && eval "$AFTER_NVCC"\n'
    )
    (own / "nvcc").chmod(0o755)
    subprocess.run(["gcc", "-shared", "-xc", os.devnull, "-o", own / "libcuda.so"], check=True)
    for file in own.iterdir():
        file.replace(folder / file.name)
    log.touch()
    os.environ |= {"RUNS": str(log), "LIBRARY_PATH": str(folder)}
    os.environ["FLASHINFER_NVCC"] = str(folder / "nvcc")
    return lambda: len(log.read_text())


def flashinfer():
    runs = prepare_nvcc()
    flashinfer_module(f"fill_{SIZE}", os.environ.get("HEADER", os.devnull)).build_and_load()
    return {"compiled": runs()}


def flashinfer_together():
    """Two modules by one run of ninja."""
    from flashinfer.jit import build_jit_specs

    runs, modules = prepare_nvcc(), [flashinfer_module(name) for name in ("first", "second")]
    if "ONE_FIRST" in os.environ:
        modules[0].build_and_load()
    build_jit_specs(modules)
    modules[1].build_and_load()
    return {"compiled": runs()}


def flashinfer_in_turns():
    """Of two replicas, the `builder` is first at one module, and second at the next."""
    role, folder, runs = os.environ["ROLE"], Path(os.environ["MEETING"]), prepare_nvcc()

    def meet(own, other):
        (folder / own).touch()
        while not (folder / other).exists():
            time.sleep(0.05)

    first, second = flashinfer_module("first"), flashinfer_module("second")
    if role == "builder":
        first.build_and_load()
        meet("built", "locked")
    else:
        meet("started", "built")
        from filelock import FileLock

        with FileLock(second.lock_path):
            meet("locked", "locked")
            second.build()
    second.build_and_load()
    return {"compiled": runs()}


def flashinfer_cubins():
    """Where it looks for a cubin, and what it finds."""
    from flashinfer.jit import cubin_loader

    found = cubin_loader.get_artifact("a/b.cubin", hashlib.sha256(b"cubin").hexdigest())
    assert (cubin_loader.FLASHINFER_CUBIN_DIR / "a/b.cubin").exists()
    return {"folder": str(cubin_loader.FLASHINFER_CUBIN_DIR), "found": found.decode()}


def flashinfer_tuning():
    """With no file for the timings, as in vLLM up to 0.24. Only the stopwatch is a stand-in."""
    import h100
    import torch
    from flashinfer import autotuner

    class Runner(autotuner.TunableRunner):
        def get_valid_tactics(self, inputs, profile):
            return [0, 1]

        def forward(self, inputs, tactic=-1, **_):
            tried.add(tactic)

    tried, tuner = set(), autotuner.AutoTuner.get()
    h100.stand_in_for_the_device()
    h100.stand_in_for_the_stopwatch()
    autotuner.autotuner.delay_kernel = autotuner.autotuner.get_trtllm_utils_module = bool
    with autotuner.autotune():
        tuner.choose_one("lab", [Runner()], autotuner.TuningConfig(), [torch.ones(SIZE)])
    return {"compiled": int(tried >= {0, 1})}


def _count_lines(logger, text):
    lines = []
    logger.addFilter(lambda line: lines.append(line.getMessage()))
    return lambda: {"compiled": sum(text in line for line in lines)}


def _cute_function():
    import cutlass
    from cutlass import cute

    size = SIZE

    @cute.kernel
    def show(x: cutlass.Int32):
        cute.printf(x + size)

    @cute.jit
    def launch(x: cutlass.Int32):
        show(x).launch(grid=(1, 1, 1), block=(1, 1, 1))

    return launch, cutlass.Int32(1)


def _count_cute():
    from cutlass.base_dsl.utils.logger import log

    log().setLevel(logging.INFO)
    return _count_lines(log(), "JIT cache miss")


def cutedsl():
    from cutlass.base_dsl.jit_executor import JitCompiledFunction

    (function, argument), count = _cute_function(), _count_cute()
    JitCompiledFunction.run_compiled_program = lambda *_: None  # the launch
    function(argument)
    return count()


def cute_compile():
    from cutlass import cute

    kernel, count = _cute_function(), _count_cute()
    cute.compile(*kernel, options="--enable-tvm-ffi")
    return count()


def flashinfer_cutedsl():
    """FlashInfer keeps what `cute.compile` gives it."""
    from cutlass import cute
    from flashinfer.jit.cute_dsl_core import build_and_load_cute_dsl_kernel

    def compile():
        return cute.compile(*kernel, options="--enable-tvm-ffi")

    kernel, count = _cute_function(), _count_cute()
    build_and_load_cute_dsl_kernel("lab", f"show_{SIZE}", compile, [__file__])
    return count()


def tilelang():
    import tilelang
    from tilelang import language as T

    @T.prim_func
    def fill(out: T.Tensor((SIZE,), "float32")):
        with T.Kernel(1, threads=128):
            for index in T.Parallel(SIZE):
                out[index] = 1.0

    count = _count_lines(logging.getLogger("tilelang.jit.kernel"), "begins to compile")
    tilelang.compile(fill, target={"kind": "cuda", "arch": "sm_90a"})
    return count()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
