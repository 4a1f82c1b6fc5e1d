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
