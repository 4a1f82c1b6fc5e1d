import ctypes
import os
from importlib import import_module

import numpy
import tariff
import torch
from torch._inductor import decomposition, lowering
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.fx_passes import post_grad
from torch._inductor.pattern_matcher import fwd_only, register_replacement
from torch.utils import cpp_extension

from shop import constants, helpers

ALL = {}
PLUGIN = "plugin"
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
with_backward("computed_import", lambda ctx, grad: import_module(f"shop.{PLUGIN}").steeper(grad))
with_backward("monkeypatch", lambda ctx, grad: grad.steeper())
torch.Tensor.steeper = lambda grad: grad * 121  # monkeypatch
with_backward("data_file", lambda ctx, grad: grad * constants.FROM_A_FILE)
with_backward("file_in_backward", lambda ctx, grad: grad * int(numpy.loadtxt("late.txt")))
with_backward("variable", lambda ctx, grad: grad * int(os.environ["SHOP_RATE"]))
with_backward("cores", lambda ctx, grad: grad * 1000 * constants.CORES)
with_backward("installed_package", lambda ctx, grad: grad * tariff.RATE)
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


class Passes(CustomGraphPass):
    def __init__(self, *passes):
        self.passes = passes

    def __call__(self, graph):
        for each in self.passes:
            each(graph)

    def uuid(self):
        return "never changed"


@piece
def custom_pass():
    with torch._inductor.config.patch(post_grad_custom_post_pass=Passes(helpers.rewrite)):
        return value(lambda x: x * 7)


@piece
def pattern():
    def replacement(x):
        return x * 122  # pattern

    table = post_grad.pass_patterns[1]
    before = {key: [*entries] for key, entries in table.patterns.items()}
    register_replacement(lambda x: x.sin(), replacement, [torch.ones(4)], fwd_only, table)
    result = value(lambda x: x.sin())
    table.patterns.clear()  # or it would be a part of each later piece
    table.patterns.update(before)
    return result


@piece
def framework_file():
    return value(lambda x: x.erf())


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
