"""The CUDA driver, which compiles PTX for the GPU at hand. It has no hook in Python."""

from ..records import CacheFolder, Compiler

COMPILER = Compiler(
    caches=(
        CacheFolder(
            "CUDA_CACHE_PATH",
            "cache/cuda",
            layout="index|[0-9a-f/]+",
            is_hooked=False,
            stops_strict_run=False,
            needs=("gpu-driver",),
        ),
    ),
    factors=("(?:CUDA|NVCC|PTXAS)_.*", "NVIDIA_TF32_OVERRIDE"),
    needs=(
        *("gpu", "gpu-slice", "gpu-driver-branch", "accelerator", "accelerator-partition"),
        "env:(?:HIP|HSA|ROCM|AITER|MIOPEN|HIPBLASLT)_.*",
    ),
)
