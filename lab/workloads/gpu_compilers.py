"""One small kernel, by the real compiler that is named, on the stand-in GPU.

It prints how often that compiler says that it compiled, or how often nvcc ran. $SIZE makes it
another kernel.
"""

import hashlib
import importlib.util
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZE = int(os.environ.get("SIZE", "128"))


def inductor():
    import torch
    import triton
    from torch._inductor import config
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner as Tuner

    hits, searches, config.compile_threads = [], [], 1
    triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
    time_all = Tuner.benchmark_all_configs
    Tuner.benchmark_all_configs = lambda *a, **k: searches.append(a[0]) or time_all(*a, **k)
    torch.compile(lambda x: x.sin())(torch.empty(SIZE << 13, dtype=torch.bfloat16, device="cuda"))
    return {"compiled": hits.count(False), "searches": len(searches)}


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
    """Returns a function that counts its compiles. FlashInfer's are followed by $AFTER_NVCC."""
    _, log = tempfile.mkstemp()
    os.environ["NULL_GPU_LOG"] = log
    if "WRAP_NVCC" in os.environ:
        wrapper = Path(tempfile.gettempdir(), "nvcc-and-more")
        wrapper.write_text('#!/bin/sh\n"$CUDA_HOME/bin/nvcc" "$@" && eval "$AFTER_NVCC"\n')
        wrapper.chmod(0o755)
        os.environ["FLASHINFER_NVCC"] = str(wrapper)

    def count():
        commands = [line.split() for line in Path(log).read_text().splitlines()]
        return sum(words[0].endswith("nvcc") and "--version" not in words for words in commands)

    return count


def _of_vllm(name):
    """A package that vLLM bundles, without the seconds that vLLM takes to import."""
    sys.path.append(f"{importlib.util.find_spec('vllm').submodule_search_locations[0]}/third_party")
    return importlib.import_module(name)


def deep_gemm():
    """Its smallest kernel, a transpose."""
    import torch

    runs, library = prepare_nvcc(), _of_vllm("deep_gemm")
    library.get_mn_major_tma_aligned_tensor(torch.empty(130, SIZE // 16, device="cuda"))
    return {"compiled": runs()}


def humming():
    from humming.jit.compiler import NVRTCCompiler

    runs, real = [], subprocess.run
    subprocess.run = lambda words, **more: runs.append(words) or real(words, **more)
    code = f'extern "C" __global__ void fill(float *out) {{ out[threadIdx.x] = {SIZE}; }}'
    assert Path(NVRTCCompiler.compile(code, "90a", "")).stat().st_size
    return {"compiled": sum("--nvrtc-path" in words for words in runs)}


def minfer():
    """The cache of vLLM's kernels for MiniMax, with a recipe of one line."""
    from vllm.third_party.fmha_sm100 import _jit_cache as cache

    def build(folder):
        (folder / "fill.cu").write_text(f"__global__ void fill(float *out) {{ *out = {SIZE}; }}")
        plan = "rule nvcc\n  command = nvcc -c $in -o $out\nbuild fill.so: nvcc fill.cu\n"
        (folder / "build.ninja").write_text(plan)
        cache.run_ninja(folder, "fill")
        return folder / "fill.so"

    runs, root = prepare_nvcc(), os.environ["MINFER_FMHA_CACHE_DIR"]
    cache.Recipe(cache.Namespace(root, os.environ["CUDA_HOME"]), "fill", {"size": SIZE}).build(
        build
    )
    return {"compiled": runs()}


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
    """With no file for the timings, as in vLLM up to 0.24."""
    import torch
    from flashinfer import autotuner

    class Runner(autotuner.TunableRunner):
        def get_valid_tactics(self, inputs, profile):
            return [0, 1]

        def forward(self, inputs, tactic=-1, **_):
            tried.add(tactic)

    tried, tuner = set(), autotuner.AutoTuner.get()
    # nvcc would take minutes to build the module that has its kernel for a pause.
    autotuner.autotuner.delay_kernel = autotuner.autotuner.get_trtllm_utils_module = bool
    with autotuner.autotune():
        tuner.choose_one(
            "lab", [Runner()], autotuner.TuningConfig(), [torch.ones(SIZE, device="cuda")]
        )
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
    """Runs of its passes, of which one with none does nothing."""
    from cutlass._mlir import passmanager

    pipelines, real = [], passmanager.PassManager

    class Counted:
        def parse(pipeline):
            pipelines.append(pipeline)
            return real.parse(pipeline)

    passmanager.PassManager = Counted
    return lambda: {"compiled": sum("cute-to-nvvm" in each for each in pipelines)}


def cutedsl():
    from cutlass.base_dsl.jit_executor import JitCompiledFunction

    (function, argument), count = _cute_function(), _count_cute()
    # This launch goes through the runtime that it links statically, past the stand-in.
    JitCompiledFunction.run_compiled_program = lambda *_: None
    function(argument)
    return count()


def cute_compile():
    from cutlass import cute

    kernel, count = _cute_function(), _count_cute()
    compiled = cute.compile(*kernel, options="--enable-tvm-ffi")
    compiled(1)
    if path := os.environ.get("EXPORT"):
        compiled.export_to_c(path, "launch")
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

    if remark := os.environ.get("REMARK"):
        tilelang.register_cuda_postproc(lambda source, _: f"{source}\n// {remark}")
    count = _count_lines(logging.getLogger("tilelang.jit.kernel"), "begins to compile")
    tilelang.compile(fill, target={"kind": "cuda", "arch": "sm_90a"})
    return count()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
