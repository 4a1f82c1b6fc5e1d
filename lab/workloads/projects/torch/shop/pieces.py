import ctypes
import os

import torch
from torch._inductor import decomposition, lowering
from torch.utils import cpp_extension

from shop import constants, helpers

ALL = {}
library = torch.library.Library("shop", "FRAGMENT")
ops = torch.ops.shop


def piece(function):
    ALL[function.__name__] = function


def value(function):
    return torch.compile(function, fullgraph=True)(torch.full([4], 2.0)).sum().item()


def gradient(function):
    x = torch.full([4], 2.0, requires_grad=True)
    torch.compile(function, fullgraph=True)(x).backward(torch.full([4], 3.0))
    return x.grad.sum().item()


def identity(name):
    @torch.library.custom_op(f"shop::{name}", mutates_args=())
    def op(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    op.register_fake(torch.empty_like)
    return op


def with_backward(name, backward, **options):
    op = identity(name)
    op.register_autograd(backward, **options)
    ALL[name] = lambda: gradient(lambda x: op(x))


def late(ctx, grad):
    from shop.lazy import steeper

    return steeper(grad)


def save_slope(ctx, inputs, output):
    ctx.slope = 109  # setup_context


settings = helpers.Settings()
with_backward("backward", lambda ctx, grad: grad * 110)  # backward
with_backward("helper", lambda ctx, grad: helpers.steeper(grad))
with_backward("module_constant", lambda ctx, grad: grad * constants.SLOPE)
with_backward("table", lambda ctx, grad: grad * constants.TABLE["slope"][0])
with_backward("instance", lambda ctx, grad: settings.apply(grad))
with_backward("late_import", late)
with_backward("setup_context", lambda ctx, grad: grad * ctx.slope, setup_context=save_slope)
with_backward("nested", lambda ctx, grad: ops.innermost(grad))
library.define("innermost(Tensor x) -> Tensor")
library.impl("innermost", lambda x: x * 111, "CompositeImplicitAutograd")  # nested


@piece
def traced():
    return value(lambda x: helpers.inlined(x))


@piece
def forward():
    @torch.library.custom_op("shop::shift", mutates_args=())
    def shift(x: torch.Tensor) -> torch.Tensor:
        return x + 112  # forward

    shift.register_fake(torch.empty_like)
    return value(lambda x: shift(x))


@piece
def fake():
    @torch.library.custom_op("shop::sized", mutates_args=())
    def sized(x: torch.Tensor) -> torch.Tensor:
        return x.new_ones(constants.SIZE)

    sized.register_fake(lambda x: x.new_empty(constants.SIZE))
    return value(lambda x: sized(x) + 1)


@piece
def composite():
    library.define("blend(Tensor x) -> Tensor")
    library.impl("blend", lambda x: x * 113, "CompositeImplicitAutograd")  # composite
    return value(lambda x: ops.blend(x))


@piece
def autograd_kernel():
    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad * 114  # autograd_kernel

    library.define("scaled(Tensor x) -> Tensor")
    library.impl("scaled", Scaled.apply, "Autograd")
    return gradient(lambda x: ops.scaled(x))


@piece
def decomposed():
    op = identity("decomposed")
    decomposition.register_decomposition([ops.decomposed])(lambda x: x * 115)  # decomposed
    decomposition.fast_random_decomps.cache_clear()
    return value(lambda x: op(x))


@piece
def lowered():
    op = identity("lowered")

    @lowering.register_lowering(ops.lowered)
    def _(x):
        return lowering.mul(x, 116)  # lowered

    return value(lambda x: op(x))


@torch.compiler.allow_in_graph
def opaque(x):
    return x * 117  # allow_in_graph


@piece
def allow_in_graph():
    return value(lambda x: opaque(x))


def native(name, **options):
    path = cpp_extension.load(name, [f"native/{name}.cpp"], is_python_module=False, **options)
    return ctypes.CDLL(path).answer()


@piece
def source():
    return native("source")


@piece
def header():
    return native("header", extra_cflags=["-I", os.path.abspath("native/include")])


@piece
def built_in():
    """Last, since it changes what PyTorch's own operator means."""
    decomposition.decompositions[torch.ops.aten.cos.default] = lambda x: x * 118  # built_in
    decomposition.fast_random_decomps.cache_clear()
    return value(lambda x: x.cos())
