"""SGLang's own cache. Written from the source of 1.0.1, and not run."""

from ..records import COMMAND, INDUCTOR_CPU, NVCC, Cache, Compiler

COMPILER = Compiler(
    caches=(Cache("SGLANG_CACHE_DIR", "cache/sglang", is_hooked=False),),
    factors=("(?:SGLANG|SGL)_.*",),
    needs=(*COMMAND, *INDUCTOR_CPU, *NVCC, "package:.*"),  # nothing is known of its keys
    uses=("torch",),
    excluded=("paged_experts", "ple", "model_streamer"),  # weights
)
