"""Work that its compiler never caches is in the proof, and a strict run allows that alone."""

import pytest

from cluster import WARMSTART, WORKLOADS

# $SIZE makes each another piece of work, under the same name if the compiler allows.
SCRIPTS = {
    "numba function __main__.<lambda>": """
import numba
numba.njit(lambda x: x)((1,) * SIZE)
""",
    "jax function jit_show": """
import jax, numpy
def show(x):
    jax.debug.print("{}", x)
jax.jit(show)(numpy.ones(SIZE))
""",
    "autotuning trial nothing": """
import h100, triton
h100.stand_in_for_triton()
configs = [triton.Config({}, num_warps=n, pre_hook=bool) for n in (2, 4)]
@triton.autotune(configs, key=["size"], do_bench=lambda call, quantiles: [1.0])
@triton.jit(do_not_specialize=["size"])
def nothing(size):
    pass
nothing[(1,)](SIZE)
""",
    "inductor graph uncached with inputs [2]": """
import torch
torch.compile(torch.mv if SIZE == 3 else torch.dot, options={"fx_graph_cache": False})(
    torch.ones((SIZE,) * (SIZE - 1)), torch.ones(SIZE)
)
""",
}


@pytest.mark.parametrize("name", SCRIPTS, ids=lambda name: name.split()[0])
def test_it_is_allowed_and_no_other(cluster, framework, name):
    script = cluster.shared / "script.py"
    script.write_text(f"import os\nSIZE = int(os.environ.get('SIZE', 2))\n{SCRIPTS[name]}")
    cluster.env |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(WORKLOADS)}
    command = framework("newest") / "python", script

    proof = cluster.start([WARMSTART, "compile", *command]).finish()
    strict = cluster.run("--error-on-compile", *command).finish()
    other = cluster.run("--error-on-compile", *command, env={"SIZE": "3"}).finish(123)

    [recorded] = proof.report["redone"]
    assert recorded.startswith(name)
    assert (strict.report["outcome"], [*strict.report["redone"]]) == ("warm", [recorded])
    assert f"refused to compile {name.split()[0]}" in other.err
