"""What a framework's import is spared. Python's own counters are the evidence."""

import sys

import pytest

CLASSES = 400
# Each class has four methods or more. From Python 3.13 they are one text.
DATACLASSES = "import dataclasses\n" + "".join(
    f"@dataclasses.dataclass(frozen=True)\nclass C{n}:\n    field_{n}: int = {n}\n"
    + "".join(f"    padding_{n}_{m}_{'x' * 50}: int = 0\n" for m in range(4))
    for n in range(CLASSES * (4 if sys.version_info >= (3, 13) else 1))
)
COUNTING = """
import json, sys
texts = []
sys.addaudithook(lambda event, args: event == "compile" and texts.append(str(args[0])))
import jax
print(json.dumps([sum("__create_fn__" in each for each in texts), repr(jax.C399())[:22]]))
"""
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


@pytest.fixture
def package(cluster):
    """Installs a package with its bytecode, and returns its file."""

    def install(source, folder="site-packages"):
        (file := cluster.shared / folder / "jax/__init__.py").parent.mkdir(parents=True)
        file.write_text(source)
        cluster.env["PYTHONPATH"] = str(file.parents[1])
        cluster.start([sys.executable, "-c", "import jax"]).finish()
        del cluster.env["WARMSTART_NO_BYTECODE"]
        return file

    return install


def fewest_compiles(cluster, *options):
    """Of several starts: the probe does not wait long for a store on a busy machine."""
    return min(python(cluster, COUNTING, *options).result for _ in range(3))


def test_a_fresh_host_compiles_few_of_a_frameworks_dataclasses(cluster, package):
    package(DATACLASSES)
    stock, shown = cluster.start([sys.executable, "-c", COUNTING]).result

    compiles, ours = fewest_compiles(cluster)

    assert (compiles < stock / 2, ours) == (True, shown)
    assert python(cluster, COUNTING, "--without=dataclasses").result == [stock, shown]
    assert python(cluster, COUNTING, "--no-bytecode").result == [stock, shown]


def test_every_dataclass_is_as_stock_makes_it(cluster, package):
    """Those from before the memos are asked for, those from the memos, and the program's own."""
    package(DATACLASSES)
    code = """
import dataclasses, inspect, jax
own = dataclasses.make_dataclass("Own", [("size", int, 1)])
for each in jax.C0, jax.C399, own:
    print(each(), each() == each(), inspect.signature(each), each.__init__.__code__.co_flags)
"""
    stock = cluster.start([sys.executable, "-c", code]).finish().out

    assert [python(cluster, code).out for _ in range(2)] == [stock] * 2


def test_an_edited_dataclass_is_never_the_old_one(cluster, package):
    file = package(DATACLASSES)
    fewest_compiles(cluster)
    file.write_text(DATACLASSES.replace("field_399: int = 399", "other_399: int = 12345"))

    assert python(cluster, COUNTING).result[1] == "C399(other_399=12345, "


def test_a_programs_own_dataclasses_are_not_shared(cluster, package):
    package(DATACLASSES, folder="project")

    python(cluster, COUNTING)

    assert cluster.all_snapshots() == []


def test_like_dataclasses_share_no_code_object(cluster, package):
    twins = "@dataclasses.dataclass\nclass {}:\n    same: int\n"
    package(DATACLASSES + twins.format("A") + twins.format("B"))

    code = "import jax; print(int(jax.A.__init__.__code__ is jax.B.__init__.__code__))"

    assert python(cluster, code).result == 0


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


def test_an_unknown_speed_up_is_refused(cluster):
    assert "'gc-pause'" in cluster.run("--without=gc", "true").finish(125).err
