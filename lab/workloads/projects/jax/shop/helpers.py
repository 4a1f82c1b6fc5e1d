import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir


def helper(x):
    return x * 104  # helper


@jax.jit
def jitted(x):
    return x * 105  # nested


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, x), lambda x, grad: (x * 106,))  # backward

primitive = Primitive("shop")
primitive.def_abstract_eval(lambda x: x)
mlir.register_lowering(primitive, mlir.lower_fun(lambda x: [x * 107]))  # lowered
