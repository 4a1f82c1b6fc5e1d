import triton
import triton.language as tl

from shop import constants, helpers


@triton.jit
def module_constant(out):
    tl.store(out, constants.SIZE)


@triton.jit
def callee(out):
    helpers.callee(out)


@triton.jit
def default(out):
    helpers.with_default(out)


@triton.jit
def argument(out, steps: tl.constexpr):
    steps[0](out)


CONSTANTS = {"argument": {"steps": (helpers.activation,)}}
