import math

import numba
import tariff

from shop import constants, helpers
from shop.constants import IMPORTED

ALL = {}


def piece(function):
    ALL[function.__name__] = lambda: numba.njit(cache=True)(function)(2)


@piece
def module_constant(x):
    return x * constants.RATE


@piece
def imported_constant(x):
    return x * IMPORTED


@piece
def array(x):
    return constants.TABLE[x]


@piece
def record(x):
    return x * constants.RATES.tax


@piece
def default(x, rate=constants.DEFAULT):
    return x * rate


@piece
def member(x):
    return x * constants.Tier.GOLD.value


@piece
def callee(x):
    return helpers.callee(x)


@piece
def nested(x):
    return helpers.between(x)


@piece
def jitable(x):
    return helpers.jitable(x)


@piece
def overload(x):
    return helpers.overloaded(x)


@piece
def method(x):
    return x.taxed()


@piece
def intrinsic(x):
    return helpers.intrinsic(x)


@piece
def ufunc(x):
    return helpers.elementwise(x)


@piece
def data_file(x):
    return x * constants.FROM_A_FILE


@piece
def read_in_compile(x):
    return helpers.read_in_compile(x)


@piece
def variable(x):
    return x * constants.FROM_A_VARIABLE


@piece
def cores(x):
    return x * numba.config.NUMBA_NUM_THREADS


@piece
def installed_package(x):
    return x * tariff.RATE


@piece
def framework_file(x):
    return math.isqrt(x)


def monkeypatch():
    with helpers.patch_numba():
        return numba.njit(cache=True)(lambda x: x / 2)(2)


def of_a_ufunc(x):
    return helpers.of_a_ufunc(x)


def of_a_callback(x):
    return helpers.of_a_callback(x)


ALL["monkeypatch"] = monkeypatch
ALL["cached_ufunc"] = lambda: numba.vectorize(["i8(i8)"], cache=True)(of_a_ufunc)(2)
ALL["callback"] = lambda: numba.cfunc("i8(i8)", cache=True)(of_a_callback).ctypes(2)
