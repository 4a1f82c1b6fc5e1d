"""Whatever a compile has read, a program for which that differs gets what stock gives."""

import shutil
import subprocess

import pytest

# Each program prints what it works out from $RATE, which reaches the compile in another way.
PRELUDE = "import os; RATE = int(os.environ['RATE']); open('rate', 'w').write(str(RATE))\n"
NUMBA = """import collections, importlib, types, numba, numpy, scipy.constants
from numba.extending import overload

scipy.constants.g = RATE
def of_a_framework(): return scipy.constants.g

settings = types.ModuleType("settings")
settings.__getattr__ = lambda name: int(open("rate").read()) if name == "RATE" else None
def on_demand(): return settings.RATE

def typed(read):
    def stub(): ...
    overload(stub)(lambda: (lambda rate: lambda: rate)(read()))
    return lambda: stub()

open("lazy.py", "w").write("RATE = int(open('rate').read())")
LARGE = numpy.full(9_000_000, RATE)
FROZEN = RATE
callee = numba.njit(lambda: FROZEN)
callee()
FROZEN = 0

Order = collections.namedtuple("Order", "rate other" if RATE == 2 else "other rate")
by_a_type = numba.njit(cache=True)(lambda order: order.rate)(Order(2, 3))

functions = [
    of_a_framework,
    on_demand,
    typed(lambda: int(numpy.loadtxt("rate"))),
    typed(lambda: importlib.import_module("lazy").RATE),
    typed(lambda: int(os.environ["rate".upper()])),
    typed(lambda: int(LARGE[0])),
    lambda: callee(),
]
print([by_a_type, *(numba.njit(cache=True)(each)() for each in functions)])
"""
NUMBA_ITSELF = """import numba, numpy
from numba.cpython import numbers
os.environ["NUMBA_BOUNDSCHECK"] = str(RATE - 2)
try:
    numba.njit(cache=True)(lambda a: a[5])(numpy.zeros(8)[:4])
    by_setting = 2
except IndexError:
    by_setting = 3
os.environ["NUMBA_BOUNDSCHECK"] = "0"
if RATE == 3:
    from numba.core import pythonapi
    pythonapi.PythonAPI.float_from_double = lambda self, _: self.long_from_long(self.long(3))
print([by_setting, int(numba.njit(cache=True)(lambda: 2.0)())])
"""
TORCH = """import numpy, torch
from torch.nn.attention import SDPBackend, sdpa_kernel

@torch.library.custom_op("shop::same", mutates_args=())
def same(x: torch.Tensor) -> torch.Tensor:
    return x.clone()
same.register_fake(torch.empty_like)
same.register_autograd(lambda _, g: torch.addmm(g, g, g, beta=float(numpy.loadtxt("rate"))))
x = torch.ones(8, 8, requires_grad=True)
torch.compile(lambda t: same(t))(x).backward(torch.ones(8, 8))

q = torch.ones(1, 1, 16, 16)
attend = torch.compile(lambda q: torch.nn.functional.scaled_dot_product_attention(q, q, q))
with sdpa_kernel(SDPBackend.FLASH_ATTENTION if RATE == 2 else SDPBackend.MATH):
    attend(q)
    with torch.profiler.profile() as seen:
        attend(q)
print([int(x.grad[0, 0]) - 8, 2 if any("flash" in each.name for each in seen.events()) else 3])
"""
TRITON = """import re, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.constexpr_function
def rate():
    import pathlib
    return int(pathlib.Path("rate").read_text())

@triton.jit
def fill(out):
    tl.store(out, rate())

source = triton.compiler.ASTSource(fill, {"out": "*i32"})
code = triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ttir"]
print([int(each) for each in re.findall(r"arith.constant (\\d+)", code)])
"""
# Each of these changes the compiler, and so would hide a fault in any other of the same program.
BY_A_LIBRARY = """import ctypes, numba
libc = ctypes.CDLL(None)
libc.getenv.restype = ctypes.c_char_p
def stub(): ...
numba.extending.overload(stub)(lambda: (lambda rate: lambda: rate)(int(libc.getenv(b"RATE"))))
print([numba.njit(cache=True)(lambda: stub())()])
"""
NUMBAS_CONSTANT = """import numba
from numba.cpython import hashing
hashing._PyHASH_INF = RATE
print([numba.njit(cache=True)(lambda x: hash(x))(float("inf"))])
"""
NUMBAS_HELPER = """import math, numba
from numba.cpython import mathimpl
numba.core.registry.cpu_target.target_context.refresh()
if RATE == 3:
    mathimpl.unary_math_extern(math.tan, "cosf", "cos")
print([2 + int(numba.njit(cache=True)(lambda x: math.tan(x))(0.0))])
"""
NUMBAS_SWAP = """import numba
from numba.core.pythonapi import PythonAPI
if RATE == 3:
    PythonAPI.long_from_longlong = PythonAPI.long_from_ulonglong
print([2 if numba.njit(cache=True)(lambda: -1)() < 0 else 3])
"""

NUMBAS_LIST = """import numba
numba.core.registry.cpu_target.target_context.refresh()
from numba.core.typing import npydecl
if RATE == 3:
    npydecl.logic_functions.append("isnan")
f = numba.njit(cache=True)(lambda: 1)
print([f() and len(f.stats.cache_misses) and RATE])
"""

TRITONS_PATCH = """import re, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.language.semantic import TritonSemantic
stock = TritonSemantic.scalar_constant
TritonSemantic.scalar_constant = lambda self, _, dtype: stock(self, RATE, dtype)
@triton.jit
def fill(out):
    tl.store(out, 1)
source = triton.compiler.ASTSource(fill, {"out": "*i32"})
code = triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ttir"]
print([int(each) for each in re.findall(r"arith.constant (\\d+)", code)])
"""

LATER_SWITCH = """import numba
from numba.core import pythonapi
def box(self, _): return self.long_from_long(self.long(VALUE))
VALUE, pythonapi.PythonAPI.float_from_double = 0, box
numba.njit(cache=True)(lambda: 1.0)()
VALUE = RATE
print([numba.njit(cache=True)(lambda: 2.0)()])
"""
INDUCTORS_TABLE = """import torch
from torch._inductor.codegen import cpp_utils
cpp_utils.DTYPE_TO_CPP[torch.int16] = "int16_t" if RATE == 2 else "uint16_t"
with torch._inductor.config.patch({"cpp.simdlen": 1}):
    sign = torch.compile(lambda x: x.float().sign())(torch.tensor([-1], dtype=torch.int16))
print([2 if sign < 0 else 3])
"""
LATE_VARIABLE = """import torch
os.environ["TRITON_F32_DEFAULT"] = "ieee" if RATE == 2 else "tf32"
torch.compile(lambda x: x @ x)(torch.ones(8, 8))
print([torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"] and RATE])
"""
NUMBAS_CONTEXT = """import numba
context = numba.core.registry.cpu_target.target_context
context.strict_alignment = RATE == 3
power = numba.njit(cache=True)(lambda x, n: x ** n)
power(2.0, 3)
print([len(power.stats.cache_misses) and RATE])
"""
NUMBAS_METHOD = """import numba
context = numba.core.registry.cpu_target.target_context
stock = context.get_constant_generic
context.get_constant_generic = lambda builder, kind, _: stock(builder, kind, RATE)
print([numba.njit(cache=True)(lambda: 7)()])
"""
LLVMS_OPTION = """import llvmlite.binding
llvmlite.binding.set_option("", f"-force-vector-width={2 ** RATE}")
import numba
f = numba.njit(cache=True)(lambda: 1)
print([f() and len(f.stats.cache_misses) and RATE])
"""
XLAS_PASS = """import jax, jax.extend.xla, struct
def rewrite(module): return module.replace(struct.pack("f", 7.25), struct.pack("f", RATE))
jax.extend.xla.register_hlo_module_transformation(rewrite, name="rate")
print([int(jax.jit(lambda x: x * 7.25)(1.0))])
"""
NUMBAS_TABLE = """import numba, operator
from numba.core.utils import BINOPS_TO_OPERATORS as operators
if RATE == 2:
    operators["+"] = operator.mul
print([numba.njit(cache=True)(lambda x: x + 1)(2)])
"""
NUMBAS_REWRITE = """import numba
from numba.core import ir, rewrites
@rewrites.register_rewrite("before-inference")
class Rates(rewrites.Rewrite):
    def match(self, _, block, *__):
        for each in block.find_insts(ir.Assign):
            if isinstance(each.value, ir.Const):
                each.value.value = RATE
print([numba.njit(cache=True)(lambda: 7)()])
"""
INDUCTORS_METHOD = """import torch
from torch._inductor.codegen.cpp import CppVecOverrides
if RATE == 2:
    CppVecOverrides.round = staticmethod(CppVecOverrides.floor)
print([int(torch.compile(lambda x: x.round())(torch.full([64], 2.7))[0])])
"""
NUMBAS_TABLE_BY_AN_ALIAS = """import numba
from numba.core.callconv import NumpyErrorModel, error_models as models
if RATE == 2:
    models["python"] = NumpyErrorModel
try:
    print([numba.njit(cache=True)(lambda x: 1 / x)(0.0) and 2])
except ZeroDivisionError:
    print([3])
"""
PROGRAMS = {
    "a class in a table of Numba's": NUMBAS_TABLE_BY_AN_ALIAS,
    "an operator in a table of Numba's": NUMBAS_TABLE,
    "a rewrite for Numba": NUMBAS_REWRITE,
    "one of Inductor's methods for another": INDUCTORS_METHOD,
    "a setting on Numba's context": NUMBAS_CONTEXT,
    "a method of Numba's context": NUMBAS_METHOD,
    "an option of LLVM's": LLVMS_OPTION,
    "a pass in XLA": XLAS_PASS,
    "numba": NUMBA,
    "numba itself": NUMBA_ITSELF,
    "a constant of Numba's": NUMBAS_CONSTANT,
    "a lowering by Numba's own helper": NUMBAS_HELPER,
    "a C library": BY_A_LIBRARY,
    "a patch's switch": LATER_SWITCH,
    "one of Numba's functions for another": NUMBAS_SWAP,
    "a list of Numba's": NUMBAS_LIST,
    "a patch to Triton": TRITONS_PATCH,
    "torch": TORCH,
    "a table of Inductor's": INDUCTORS_TABLE,
    "a variable set after the import": LATE_VARIABLE,
    "triton": TRITON,
}


@pytest.fixture
def run(cluster, framework):
    """Runs a script on a fresh host, in the shared folder."""
    cluster.env["PATH"] = f"{framework('newest')}:{cluster.env['PATH']}"

    def run(code, **env):
        (cluster.shared / "main.py").write_text(code)
        return cluster.run("python", "main.py", cwd=cluster.shared, env=env).finish()

    return run


SLOW = (
    "a table of Inductor's",
    "one of Inductor's methods for another",
    "a variable set after the import",
)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * (name in SLOW)) for name in PROGRAMS]
)
def test_it_takes_effect_on_a_fresh_host(run, name):
    results = [run(PRELUDE + PROGRAMS[name], RATE=rate).result for rate in "23"]

    assert [{*each} for each in results] == [{2}, {3}], results


def test_a_hot_patch_to_numba_reaches_its_own_host_and_no_other(cluster, framework, run):
    installed = next(framework("newest").parent.glob("lib/*/site-packages"))
    patched = shutil.copytree(installed / "numba", cluster.shared / "patched/numba")
    file = patched / "np/arraymath.py"
    file.write_text(file.read_text().replace("ssd / a.size", "ssd / (a.size - 1)"))
    code = "import numba, numpy\n"
    code += "print(numba.njit(cache=True)(lambda a: a.var())(numpy.array([0.0, 2.0])))"

    assert [run(code, PYTHONPATH=str(path)).result for path in (patched.parent, "")] == [2, 1]


CACHED = "import numba, numpy\njit = numba.njit(cache=True)\n"


def test_numba_functions_from_two_runs_keep_their_own_symbols(run):
    low = CACHED + "x = numpy.array([1.0, 9.0])\nlow = jit(lambda x: numpy.nanmin(x))\nlow(x)\n"
    both = low + "high = jit(lambda x: numpy.nanmax(x))\n"
    both += "print([high(x), jit(lambda x: high(x) - low(x))(x)])"
    run(low)

    assert [run(both).result for _ in range(2)] == [[9, 8]] * 2


@pytest.mark.parametrize(
    ("callee", "call"),
    [
        ("@numba.njit(cache=True, parallel=True)\ndef callee(n): return numpy.ones(n).sum()", "{}"),
        ("@jit\ndef callee(n):\n    for each in range(n): yield 1", "sum([x for x in {}])"),
    ],
    ids=["parallel", "generator"],
)
def test_an_edited_numba_function_calls_one_that_was_cached(run, callee, call):
    code = f"{CACHED}{callee}\nprint(jit(lambda n: RATE * {call.format('callee(n)')})(4))"

    assert [run(PRELUDE + code, RATE=rate).result for rate in "233"] == [8, 12, 12]


ENDED_WORKER = """import multiprocessing, time
from numba.core import event
class Stuck(event.Listener):
    def on_start(self, _): begun.set(); time.sleep(600)
    def on_end(self, _): ...
def work():
    with event.install_listener("numba:run_pass", Stuck()): jit(lambda: 0)()
begun, wanted = multiprocessing.Event(), jit(lambda: 1)
with multiprocessing.Pool(1) as pool:
    pool.apply_async(work)
    begun.wait(); wanted()
print(len(wanted.stats.cache_misses))
"""


def test_a_worker_that_is_ended_amid_a_compile_costs_no_other_numba_function(run):
    assert [run(CACHED + ENDED_WORKER).result for _ in range(2)] == [1, 0]


def test_a_password_that_numba_would_freeze_names_nothing_in_the_store(cluster, run):
    job = run(CACHED + "PASSWORD = 'hunter2'\nprint(jit(lambda: len(PASSWORD))())")

    assert (job.result, job.report["published"]) == (7, [])
    assert "may hold a password" in job.err


OVERRIDDEN = """import pathlib, re, tempfile, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def fill(out):
    tl.store(out, 1234)

source = triton.compiler.ASTSource(fill, {"out": "*i32"})
def build(**options):
    return triton.compile(source, GPUTarget("cuda", 90, 32), options)

edited, options = build().asm["ttir"].replace("1234", str(RATE)), {}
file = pathlib.Path("mine.ttir")
if os.environ["BY"] == "option":
    options["ir_override"] = str(file)
else:
    triton.knobs.cache.override_dir, triton.knobs.compilation.override = tempfile.mkdtemp(), True
    folder = triton.runtime.cache.get_override_manager(source.hash()).cache_dir
    (file := pathlib.Path(folder, "fill.ttir")).parent.mkdir()
file.write_text(edited)
overridden = build(**options)
triton.knobs.compilation.override = False
print([int(re.search(r"constant (\\d+) : i32", k.asm["ttgir"])[1]) for k in (overridden, build())])
"""


@pytest.mark.parametrize("by", ["option", "folder"])
def test_a_triton_kernel_follows_its_override_and_no_other_gets_that(run, by):
    results = [run(PRELUDE + OVERRIDDEN, RATE=rate, BY=by).result for rate in "23"]

    assert results == [[2, 1234], [3, 1234]]


def test_xla_dumps_at_every_start_that_asks(cluster, run):
    for name in ("first", "second"):
        run("import jax; jax.jit(lambda x: x * 2)(3.0)", XLA_FLAGS=f"--xla_dump_to={name}")

        assert [*cluster.shared.glob(f"{name}/*lambda*after_optimizations*")]


WARM = """import numba, numpy
from numba.extending import make_attribute_wrapper, models, register_model

class Interval(numba.types.Type): ...
@register_model(Interval)
class Model(models.StructModel):
    def __init__(self, manager, kind):
        super().__init__(manager, kind, [("low", numba.float64)])
make_attribute_wrapper(Interval, "low", "low")

functions = [lambda: 1, lambda: numpy.random.rand(), lambda: numpy.zeros(2).sum()]
functions = [numba.njit(cache=True)(each) for each in functions]
print([(each(), len(each.stats.cache_hits))[1] for each in functions])
"""


def test_numbas_own_state_and_a_random_generators_are_no_cause_to_compile(run):
    assert [run(WARM).result for _ in range(2)] == [[0, 0, 0], [1, 1, 1]]


COUNTED = """import numba
from numba.core import compiler
def counted(*args, original=compiler.compile_extra, **named):
    compiles.append(1)
    return original(*args, **named)
compiles, compiler.compile_extra = [], counted
numba.njit(cache=True)(lambda: 1)(), numba.njit(cache=True)(lambda: 2)()
print(len(compiles))
"""


def test_a_patch_that_counts_compiles_is_no_cause_to_compile(run):
    jobs = [run(COUNTED) for _ in range(2)]

    assert [job.result for job in jobs] == [2, 0]
    assert "Exception" not in jobs[0].err


def test_a_function_of_no_module_works_on_a_fresh_host(run):
    code = "import numba; exec(compile('f = lambda x: x + 1', 'main.py', 'exec'), names := {})\n"
    code += "print(numba.njit(cache=True)(names['f'])(1))"

    assert [run(code).result for _ in range(2)] == [2, 2]


EXTENSION = """import ctypes, os
from torch.utils import cpp_extension
flags = [f"-L{os.getcwd()}", "-lprice", f"-Wl,-rpath,{os.getcwd()}"]
path = cpp_extension.load("op", ["op.cpp"], extra_ldflags=flags, is_python_module=False)
assert path == cpp_extension._get_build_directory("op", False) + "/op.so"
print(ctypes.CDLL(path).price())
"""


def test_an_extension_follows_its_library_and_stays_where_torch_says(cluster, run):
    source = 'extern "C" int rate(); extern "C" int price() { return rate(); }'
    (cluster.shared / "op.cpp").write_text(source)
    for n in (1, 2):
        script = f"""echo 'int rate() {{ return {n}; }}' | gcc -shared -fPIC -xc - \\
            -Wl,-soname,libprice.so.{n} -o libprice.so.{n} && ln -sf libprice.so.{n} libprice.so"""
        subprocess.run(script, shell=True, cwd=cluster.shared, check=True)

        assert run(EXTENSION, TORCH_EXTENSIONS_DIR=str(cluster.shared / "built")).result == n

    assert [path.name for path in (cluster.shared / "built/op").iterdir()] == ["op.so"]
