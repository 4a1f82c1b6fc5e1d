import triton
import triton.language as tl

from shop import constants


@triton.jit
def callee(out):
    tl.store(out, 2 + 103)  # callee


@triton.jit
def with_default(out, size: tl.constexpr = constants.DEFAULT):
    tl.store(out, size)


@triton.jit
def activation(out):
    tl.store(out, constants.PASSED)
