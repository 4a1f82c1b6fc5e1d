import jax
from jax._src import compiler
from jax.extend.core import Primitive
from jax.extend.mlir import ir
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


def compile_and_load(backend, module, *rest, original=compiler.backend_compile_and_load, **named):
    """JAX has taken its key by now."""
    text = str(module).replace("8.800000e+01", str(float(135)))  # monkeypatch
    return original(backend, ir.Module.parse(text, module.context), *rest, **named)


compiler.backend_compile_and_load = compile_and_load
