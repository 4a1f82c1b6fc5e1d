"""FlashInfer: the modules that it builds, the cubins that it downloads, and its autotuning."""

from __future__ import annotations

from typing import Any

from ... import supervisor
from ...hooks import Call, Kind, hook
from ...records import NVCC, Cache, Compiler
from . import builds, cubins

COMPILER = Compiler(
    caches=(
        builds.CACHE,
        cubins.CACHE,
        # Its own copy of DeepGEMM, which compiles from C++.
        Cache("TRTLLM_DG_CACHE_DIR", "cache/flashinfer-deep-gemm", is_hooked=False),
    ),
    factors=("FLASHINFER_.*",),
    needs=("package:(?:flashinfer.*|torch|apache-tvm-ffi)", *NVCC),
    uses=("cuda",),
    excluded=(".ninja_lock",),
    incidental=("flashinfer*/generated/*", "flashinfer*.ninja"),
    too_late=lambda: "flashinfer",
)


@hook(
    Kind.COMPILE,
    "flashinfer.autotuner",
    """AutoTuner._profile_single_kernel(
        self, runner, inputs, tactic, tuning_config, input_tensor_batches
    ) -> float""",
)
def _benchmark(call: Call, runner: Any, inputs: Any) -> Any:
    """It is for the caller to save the timings, which vLLM does only from 0.25 on."""
    shapes = [(*each.shape, each.dtype) for each in inputs if hasattr(each, "shape")]
    with supervisor.compiling("autotuning", f"trial {type(runner).__name__}", uncached=shapes):
        return call()
