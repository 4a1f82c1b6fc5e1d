"""DeepGEMM. It has no hook in Python, and writes to its cache only when it compiles."""

from ..records import Cache, Compiler

COMPILER = Compiler(
    caches=(Cache("DG_JIT_CACHE_DIR", "cache/deep-gemm", is_hooked=False),),
    factors=("DG_.*",),
    needs=("package:(?:deep-gemm|vllm|sgl.*)", "compiler:nvcc"),  # the engines bundle it
    uses=("cuda",),
)
