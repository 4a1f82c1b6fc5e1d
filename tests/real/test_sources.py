"""No stale code: after an edit, a fresh host gives what stock gives on a clean one."""

import subprocess

import pytest

from cluster import WARMSTART
from projects import NEVER_CACHED, PLACES, Project, differences

long = pytest.mark.long


@pytest.mark.parametrize(
    ("name", "environment"),
    [
        *(pytest.param("torch", environment, marks=long) for environment in ("newest", "vllm")),
        *(pytest.param(name, "vllm", marks=long) for name in ("numba", "triton")),
        ("numba", "newest"),
        ("triton", "newest"),
        ("jax", "newest"),
    ],
)
def test_every_kind_of_edit_takes_effect(cluster, framework, name, environment):
    project = Project(cluster, name, framework(environment))
    before = project.run()["results"]
    # An edit to the compiler would make a miss of every piece, and so hide a stale one.
    edited = [piece for piece in project.pieces if piece not in project.of_the_compiler]
    for number, piece in enumerate(edited, 500):
        project.edit(piece, number)

    ours, stock, compiled = project.compare()

    assert ours == stock
    assert [piece for piece in edited if stock[piece] == before[piece]] == []
    assert "forward" not in compiled  # an operator's real kernel is called by name
    if name == "triton":  # whose own key holds line numbers
        return
    for file in [each for each in project.files if each.endswith(".py")]:
        project.comment(file)
    project.files["shop/constants.py"] += "UNREAD = 1\n"
    project.files["shop/helpers.py"] += "def uncalled(): pass\n"
    for project.place in PLACES:
        result = project.run()
        assert result["results"] == stock
        assert {piece for piece, count in result["compiled"].items() if count} <= NEVER_CACHED


@pytest.mark.parametrize(
    ("name", "edits", "among"),
    [
        pytest.param("torch", 2, ["helper", "nested", "header"], marks=long),
        ("numba", 6, None),
        ("jax", 3, None),
    ],
)
def test_random_edits_change_no_result_and_compile_only_what_read_them(
    cluster, framework, name, edits, among
):
    project = Project(cluster, name, framework("newest"))

    found = {edit: wrong for _, edit, wrong in differences(project, 0, edits, among) if wrong}

    assert found == {}


@pytest.fixture
def python(cluster, framework):
    """Runs code on a fresh host, in the shared folder."""
    cluster.env["PATH"] = f"{framework('newest')}:{cluster.env['PATH']}"

    def run(code, **options):
        return cluster.run("python", "-c", code, cwd=cluster.shared, **options)

    return run


def test_a_numba_constant_that_comes_from_outside_the_code(cluster, python, site):
    site({"rates.py": "import os; RATE = int(os.environ['RATE'])"})
    site({"billing.py": "import numba, rates\nprice = numba.njit(cache=True)(lambda: rates.RATE)"})
    code = "import billing; print([billing.price(), len(billing.price.stats.cache_hits)])"

    results = [python(code, env={"RATE": rate}).result for rate in "232"]

    assert results == [[2, 0], [3, 0], [2, 1]]


def test_numbas_own_additions_to_declared_types_change_no_digest(python, site):
    """As in pynndescent. Only a start that compiles the callee would see them."""
    site({"trees.py": DECLARED})

    assert [python("import trees").result for _ in range(2)] == [[3, 0], [3, 1]]


DECLARED = """import numba
@numba.njit("i8(i8)", locals={"node": numba.uint32}, cache=True)
def depth(n):
    node = 0
    while node < n:
        node = node + 1
    return node

@numba.njit(cache=True)
def search(n): return depth(n)
print([search(3), len(search.stats.cache_hits)])
"""
OPTIONS = """import os, numba, numpy
fast = os.environ["FAST"] == "1"
nan = numpy.array([numpy.nan])

@numba.vectorize(["b1(f8)"], cache=True, fastmath=fast)
def each(x): return numpy.isnan(x)

@numba.guvectorize(["void(f8[:], b1[:])"], "(n)->(n)", cache=True, fastmath=fast)
def rows(x, out): out[0] = numpy.isnan(x[0])

@numba.cfunc("b1(f8)", cache=True, fastmath=fast)
def callback(x): return numpy.isnan(x)

print([int(found) for found in (each(nan)[0], rows(nan)[0], callback.ctypes(nan[0]))])
"""


def test_the_options_of_numbas_ufuncs_and_callbacks(python, site):
    site({"kernels.py": OPTIONS})

    jobs = [python("import kernels", env={"FAST": fast}).finish() for fast in "101"]

    assert [job.result for job in jobs] == [[0, 0, 0], [1, 1, 1], [0, 0, 0]]
    assert jobs[2].report["compiles"] == []


STANDALONE = """import torch
library = torch.library.Library("shop", "DEF")
library.define("scale(Tensor x) -> Tensor")
library.impl("scale", lambda x: x * int(open("factor").read()), "CompositeImplicitAutograd")
def backend(graph, inputs):
    compiled = torch._inductor.standalone_compile(graph, inputs)
    compiled.save(path="artifact")
    return compiled
print(torch.compile(lambda x: torch.ops.shop.scale(x), backend=backend)(torch.ones(4))[0].item())
"""


@pytest.mark.long
def test_an_operator_that_reads_a_file_is_traced_again_and_can_still_be_saved(cluster, python):
    for factor in (2, 3):
        (cluster.shared / "factor").write_text(str(factor))
        assert python(STANDALONE).result == factor


OPERATOR = """#include <ATen/ops/mul.h>
#include <torch/library.h>
TORCH_LIBRARY(shop, m) { m.def("scale", [](const at::Tensor& x) { return at::mul(x, FACTOR); }); }
"""
USE_OPERATOR = """import os, torch
from torch.utils.cpp_extension import load
load("scale", ["scale.cpp"], [f"-DFACTOR={os.environ['FACTOR']}"], is_python_module=False)
print(torch.compile(lambda x: torch.ops.shop.scale(x))(torch.ones(4))[0].item())
"""


@pytest.mark.long
def test_a_composite_operator_in_cpp(cluster, python):
    (cluster.shared / "scale.cpp").write_text(OPERATOR)

    assert [python(USE_OPERATOR, env={"FACTOR": each}).result for each in "23"] == [2, 3]


EARLY = """import os, sys, torch
library = torch.library.Library("shop", "DEF")
library.define("scale(Tensor x) -> Tensor")
factor = int(os.environ["FACTOR"])
library.impl("scale", lambda x: x * factor, "CompositeImplicitAutograd")
import warmstart
with warmstart.activate():
    print(torch.compile(lambda x: torch.ops.shop.scale(x))(torch.ones(4))[0].item())
"""


@pytest.mark.long
def test_an_operator_that_was_registered_before_activate(cluster, framework):
    command = framework("ray") / "python", "-c", EARLY

    assert [cluster.start(command, env={"FACTOR": each}).result for each in "23"] == [2, 3]


EARLY_CONSTANT = """import os, torch, warmstart
from torch._inductor.codegen import cpp_utils
{} = os.environ["INDEX"]
with warmstart.activate():
    torch.compile(lambda x: x + 1)(torch.ones(4))
print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"])
"""


@long
@pytest.mark.parametrize("place", ["cpp_utils.INDEX_TYPE", "cpp_utils.DTYPE_TO_CPP[torch.int64]"])
def test_a_constant_that_was_replaced_before_activate(cluster, framework, place):
    command = framework("ray") / "python", "-c", EARLY_CONSTANT.format(place)
    types = "int64_t", "long", "int64_t"

    assert [cluster.start(command, env={"INDEX": each}).result for each in types] == [1, 1, 0]


LOAD = """import ctypes, os
from torch.utils.cpp_extension import load
here = os.getcwd()
path = load(
    "answer",
    ["answer.cpp"],
    extra_include_paths=["first", "second"],
    extra_ldflags=[f"-L{here}", "-lmore"],
    is_python_module=False,
)
print(ctypes.CDLL(path).answer())
"""


def test_an_extension_is_built_again_for_a_nearer_header_or_a_static_library(cluster, python):
    def write(name, text):
        (cluster.shared / name).parent.mkdir(exist_ok=True)
        (cluster.shared / name).write_text(text)

    def archive(number):
        write("more.cpp", f"int more() {{ return {number}; }}")
        script = "g++ -fPIC -c more.cpp && ar rcs libmore.a more.o"
        subprocess.run(script, shell=True, cwd=cluster.shared, check=True)

    source = '#include <answer.h>\nint more(); extern "C" int answer() { return ANSWER + more(); }'
    write("answer.cpp", source)
    write("second/answer.h", "#define ANSWER 1")
    archive(10)
    assert python(LOAD).result == 11

    write("first/answer.h", "#define ANSWER 2")
    assert python(LOAD).result == 12

    archive(20)
    assert python(LOAD).result == 22

    write("second/answer.h", "#error hidden by the first")
    job = python(LOAD)
    assert (job.result, job.report["compiles"]) == (22, [])


def test_two_checkouts_on_one_host_each_get_their_own_header(cluster, framework):
    cluster.env["PATH"] = f"{framework('newest')}:{cluster.env['PATH']}"
    host, answers = cluster.host(), []
    code = """import ctypes; from torch.utils.cpp_extension import load
print(ctypes.CDLL(load("answer", ["answer.cpp"], is_python_module=False)).answer())"""
    for number in (1, 2):
        (tree := cluster.shared / f"tree {number}").mkdir()
        (tree / "answer.h").write_text(f"#define ANSWER {number}")
        (tree / "answer.cpp").write_text(
            '#include "answer.h"\nextern "C" int answer() { return ANSWER; }'
        )
        answers.append(cluster.start([WARMSTART, "run", "python", "-c", code], on=host, cwd=tree))
        answers[-1] = answers[-1].result

    assert answers == [1, 2]
