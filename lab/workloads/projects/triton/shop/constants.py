import triton.language as tl

SIZE = tl.constexpr(101)  # module_constant
DEFAULT = 102  # default
PASSED = 104  # argument
