"""Timings are kept, and ranks build each kernel once and tune alike. On the stand-in GPU."""

import pytest

import null_gpu
from cluster import WARMSTART, WORKLOADS


@pytest.fixture
def start(cluster, framework):
    def start(script, *words, **env):
        argv = [*([WARMSTART, *words] if words else []), framework("gpu") / "python"]
        return cluster.start([*argv, WORKLOADS / script], env=null_gpu.variables() | env)

    return start


@pytest.mark.parametrize(
    "env",
    [{"WITH": "dtype"}, {"WITH": "pre_hook"}, {"TRITON_CACHE_AUTOTUNING": "1"}],
    ids=["a dtype in the key", "a pre_hook", "Triton's own cache on"],
)
def test_a_kept_search_still_resets_its_output(start, env):
    assert start("tuned_kernel.py", "run", **env).result == {"trials": 2, "resets": 1}
    warm = start("tuned_kernel.py", "run", "--error-on-compile", **env)
    assert warm.result == {"trials": 0, "resets": 1}


def test_ranks_compile_each_kernel_once_and_all_end_with_the_same_tunings(start):
    first, second = start("gpu_ranks.py", "run").result
    replica = start("gpu_ranks.py", "run").result

    compiled = first["compiled"] + second["compiled"]
    assert len(compiled) == len({*compiled}) > 8
    assert first["chosen"] == second["chosen"]
    assert replica == [{"compiled": [], "chosen": first["chosen"]}] * 2


@pytest.mark.long
def test_under_stock_they_do_neither(start, cluster):
    first, second = start("gpu_ranks.py", TRITON_CACHE_DIR=str(cluster.shared / "cache")).result

    assert {*first["compiled"]} & {*second["compiled"]}
    assert first["chosen"] != second["chosen"]


SEARCH = """
import inspect, json, os, torch, triton, triton.language as tl
blocks, width = json.loads(os.environ["BLOCKS"]), int(os.environ["WIDTH"])
def stopwatch(launch, quantiles):
    launch()
    return (1 / inspect.getclosurevars(launch).nonlocals["current"]["B"],)  # the largest wins
@triton.autotune([triton.Config({"B": each}) for each in blocks], [], do_bench=stopwatch)
@triton.heuristics({"D": lambda arguments: arguments["out"].shape[-1]})
@triton.jit
def fill(out, B: tl.constexpr, D: tl.constexpr):
    tl.static_assert(B * D <= 2048)
fill[(1,)](torch.empty(width, device="cuda"))
print(fill.best_config.kwargs["B"])
"""


def test_kept_timings_do_not_outlive_a_change_of_the_search(cluster, start):
    (script := cluster.shared / "search.py").write_text(SEARCH)

    def best(blocks, width):
        return start(script, "run", BLOCKS=str(blocks), WIDTH=str(width)).result

    assert [best([16, 32], 32), best([16, 32, 64], 32), best([16, 32, 64], 128)] == [32, 64, 16]
