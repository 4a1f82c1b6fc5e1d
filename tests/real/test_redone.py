"""Work that its compiler never caches is in the proof, and a strict run allows that alone."""

import re

import pytest

from cluster import WARMSTART

# $SIZE makes each another piece of work, under the same name.
SCRIPTS = {
    "numba function __main__.<lambda>": """
import numba
numba.njit(lambda f: f(SIZE))(numba.njit(lambda x: x))  # the type of `f` holds an address
""",
    "numba function __main__.apply": """
import numba
@numba.njit(cache=True)
def apply(f, more):
    return f(SIZE)
apply(f := numba.njit(lambda x: x, cache=True), (f, numba.njit(lambda: 1)))
""",
    "numba function numba.stencils": """
import numba, numpy
numba.stencil(lambda a: a[0] * SIZE)(numpy.ones(4))
""",
    "numba function __main__.tried": """
import contextlib, numba
@numba.njit(cache=True)
def tried(x):
    return x + 1
with contextlib.suppress(numba.TypingError):
    tried("text" if SIZE == 2 else b"bytes")
""",
    "jax function jit_show": """
import jax, numpy
def show(x):
    jax.debug.print("{}", x * SIZE)
jax.jit(show)(numpy.ones(2))
""",
    "inductor graph uncached with inputs [2]": """
import torch
ones = torch.ones(2, dtype=torch.float32 if SIZE == 2 else torch.float64)
torch.compile(torch.dot, options={"fx_graph_cache": False})(ones, ones)
""",
}


@pytest.mark.parametrize("name", SCRIPTS, ids=lambda name: "-".join(name.split()[:3:2]))
def test_it_is_allowed_and_no_other(cluster, framework, name):
    script = cluster.shared / "script.py"
    script.write_text(f"import os\nSIZE = int(os.environ.get('SIZE', 2))\n{SCRIPTS[name]}")
    cluster.env |= {"JAX_PLATFORMS": "cpu"}
    command = framework("newest") / "python", script

    proof = cluster.start([WARMSTART, "compile", *command]).finish()
    strict = cluster.run("--error-on-compile", *command).finish()
    other = cluster.run("--error-on-compile", *command, env={"SIZE": "3"}).finish(123)

    [recorded] = proof.report["redone"]
    assert recorded.startswith(name)
    assert re.search(f"to redo {re.escape(name)}.*, since \\w", proof.err)
    assert (strict.report["outcome"], [*strict.report["redone"]]) == ("warm", [recorded])
    assert f"refused to compile {name.split()[0]}" in other.err


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("@numba.njit\ndef f(n): return n", "it does not have cache=True"),
        (
            "@numba.njit(cache=True)\ndef f(n):\n with numba.objmode(): print(str(n))",
            "Numba caches no stencil, and no loop or block",
        ),
    ],
    ids=["plain", "objmode"],
)
def test_a_run_with_no_proof_names_the_cause_too(cluster, framework, function, cause):
    script = cluster.shared / "script.py"
    script.write_text(f"import numba\n{function}\nf(1)\nnumba.njit(cache=True)(lambda x: x)(1)")
    command = framework("newest") / "python", script
    cluster.run(*command).finish()

    again = cluster.run(*command).finish()

    assert re.search(f"every start redoes numba function __main__.f .*, since {cause}", again.err)
    assert "in spite of" not in again.err
    assert again.report["cause"] == "never cached"


def test_a_function_that_now_asks_for_a_cache_is_no_longer_allowed(cluster, framework):
    script = cluster.shared / "script.py"
    script.write_text("import numba, sys\nnumba.njit(cache=len(sys.argv) > 1)(lambda x: x)(1)")
    command = framework("newest") / "python", script
    cluster.start([WARMSTART, "compile", *command]).finish()

    job = cluster.run("--error-on-compile", *command, "--cache").finish(123)

    assert "refused to compile numba function" in job.err
