"""What a framework's import is spared. Python's own counters are the evidence."""

import sys

import pytest

# At some depth `leaf` is the first call that does not fit in a chunk of the stack.
RECURSION = """
import resource
def leaf(): pass
def descend(depth):
    for _ in range(1000): leaf()
    if depth: descend(depth - 1)
def count_faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    descend(800)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
"""


def python(cluster, code, *options):
    return cluster.run(*options, sys.executable, "-c", code).finish()


@pytest.mark.parametrize(("options", "collected"), [([], 0), (["--without=gc-pause"], 1)])
def test_the_collector_rests_only_while_a_framework_is_imported(cluster, site, options, collected):
    count = "sum(each['collections'] for each in gc.get_stats())"
    module = f"import gc; n = {count}; kept = [[] for _ in range(99_000)]; n = min(1, {count} - n)"
    site({"jax/__init__.py": module, "other.py": module})
    code = "import gc; gc.set_threshold(900); import jax, other"
    code += "; print([jax.n, other.n, gc.get_threshold()[0], gc.get_freeze_count() > 50_000])"

    assert python(cluster, code, *options).out == f"[{collected}, 1, 900, False]\n"


@pytest.mark.parametrize(
    "code",
    [
        "import jax; print(jax.faults)",
        "from _warmstart_probe import hooks; import deep\n"
        "hooks.hook(hooks.Kind.COMPILE, 'deep', 'count_faults()')(lambda call: call())\n"
        "hooks._install(hooks.declared[-1], deep); print(deep.count_faults())",
    ],
    ids=["an import", "a compile"],
)
def test_a_deep_stack_is_not_mapped_again_at_each_call(cluster, site, code):
    site({"deep.py": RECURSION, "jax/__init__.py": "import deep; faults = deep.count_faults()"})
    stock = cluster.start([sys.executable, "-c", "import jax; print(jax.faults)"]).result

    assert python(cluster, code).result < 200
    assert python(cluster, code, "--without=stack").result >= stock / 2


def test_the_collector_goes_on_while_another_thread_is_at_work(cluster, site):
    site({"jax/__init__.py": "import gc; threshold = gc.get_threshold()[0]"})
    code = "import gc, threading; gc.set_threshold(900)"
    code += "; threading.Thread(target=threading.Event().wait, daemon=True).start()"

    assert python(cluster, f"{code}; import jax; print(jax.threshold)").result == 900


def test_a_speed_up_that_is_not_known_only_gets_a_line(cluster):
    assert "ignoring --without hold-back" in cluster.run("--without=hold-back", "true").finish().err
