"""No wait, request or download costs more than the compile that it could spare."""

import json
import os
import shutil
import sys
import time

import pytest

from cluster import WARMSTART, WORKLOADS
from filling import fill

# The toy, with ballast beside its kernel.
HEAVY = f"""
import os, pathlib, runpy
from _warmstart_probe import supervisor
try:
    runpy.run_path("{WORKLOADS}/toy.py")
finally:
    with supervisor.writing():
        pathlib.Path(os.environ["TRITON_CACHE_DIR"], "toy/heavy").write_bytes(os.urandom(60 << 20))
"""


@pytest.fixture
def other(cluster):
    """Starts the toy under another name, as a program of its own."""

    def start(*options, name="other.py", **env):
        script = shutil.copy(WORKLOADS / "toy.py", cluster.shared / name)
        return cluster.run(*options, sys.executable, script, env=env)

    return start


@pytest.mark.parametrize(("seconds", "compiled"), [("0", ["main"]), ("1.5", [])])
def test_a_large_lender_is_fetched_only_for_a_slow_compile(cluster, other, seconds, compiled):
    cluster.run(sys.executable, "-c", HEAVY, env={"TOY_SECONDS": seconds}).finish()

    assert other().result["compiled"] == compiled


def test_a_quick_kernel_is_not_worth_another_programs_long_build(cluster, other):
    code = f"""
import os, runpy, time
from _warmstart_probe import supervisor
try:
    runpy.run_path("{WORKLOADS}/toy.py")
finally:
    with supervisor.compiling("toy", "kernel long"):
        print("holding", flush=True)
        time.sleep(600)
"""
    cluster.run(sys.executable, "-c", code).says("holding")

    assert "not waiting any longer for" in other().finish(timeout=120).err


def test_another_program_waits_while_its_own_kernel_is_compiled(toy, other):
    toy(SECONDS=9).says("this run builds it")
    time.sleep(1)

    assert other().result["compiled"] == []


def test_a_miss_reads_no_more_in_a_large_store(cluster, toy):
    def requests(number):
        return toy(f"--key=n=x{number}", SECONDS=0.5).finish().report["store_requests"]

    requests(0)
    few = requests(1)
    fill(cluster, 60)

    assert requests(2) < few + 10


def test_gc_takes_the_claims_that_led_to_nothing(cluster, toy, go):
    def pointers():
        return {*cluster.store.glob("v1/index/*/*")}

    toy().finish()
    needed = pointers()
    killed = toy(KERNELS="never", HOLD=go).says("holding")
    killed.process.kill()
    assert pointers() > needed
    for path in pointers():
        os.utime(path, (0, time.time() - 2 * 86_400))

    cluster.start([WARMSTART, "gc"]).finish()

    assert pointers() == needed


def test_a_script_whose_name_is_not_text_starts_warm(other):
    name = os.fsdecode(b"caf\xe9.py")

    assert [other(name=name).result["compiled"] for _ in range(2)] == [["main"], []]


def test_why_says_which_words_it_does_not_compare(cluster):
    job = cluster.start([WARMSTART, "why", "--json", "python3", "-V", "--word", "swordfish"])

    assert json.loads(job.finish(1).out)["not_compared"] == ["--word"]
