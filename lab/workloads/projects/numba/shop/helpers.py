from unittest import mock

import numba
import numpy
from numba import extending, types
from numba.core import pythonapi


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


def read_in_compile(x):
    raise NotImplementedError


@extending.overload(read_in_compile)
def _read_in_compile(x):
    rate = int(numpy.loadtxt("late.txt"))
    return lambda x: x * rate


def patch_numba():
    original = pythonapi.PythonAPI.float_from_double

    def float_from_double(self, value):
        return original(self, self.builder.fmul(value, value.type(135)))  # monkeypatch

    return mock.patch.object(pythonapi.PythonAPI, "float_from_double", float_from_double)
