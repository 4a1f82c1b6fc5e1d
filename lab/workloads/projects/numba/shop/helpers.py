import numba
from numba import extending, types


@numba.njit
def callee(x):
    return x * 108  # callee


@numba.njit
def innermost(x):
    return x * 109  # nested


@numba.njit(cache=True)
def between(x):
    return innermost(x)


@extending.register_jitable
def jitable(x):
    return x + 110  # jitable


def overloaded(x):
    raise NotImplementedError


@extending.overload(overloaded)
def _overloaded(x):
    return lambda x: x * 111  # overload


@extending.overload_method(types.Integer, "taxed")
def _taxed(x):
    return lambda x: x * 112  # method


@extending.intrinsic
def intrinsic(typing, x):
    def generate(context, builder, signature, arguments):
        return builder.add(arguments[0], context.get_constant(x, 113))  # intrinsic

    return x(x), generate


@numba.vectorize
def elementwise(x):
    return x * 114  # ufunc


@numba.njit
def of_a_ufunc(x):
    return x * 115  # cached_ufunc


@numba.njit
def of_a_callback(x):
    return x * 116  # callback
