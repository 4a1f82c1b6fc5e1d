import dataclasses
import decimal
import enum
import fcntl
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import time
import types
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster import ROOT, WARMSTART
from warmstart import Cache
from warmstart.entries import local
from warmstart.entries.keys import encode_key
from warmstart.snapshot.signing import generate

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def on(tmp_path, monkeypatch):
    """Opens the cache as a host would: each has its own work directory."""
    for name in [name for name in os.environ if name.startswith("WARMSTART_")]:
        monkeypatch.delenv(name)

    def open_cache(host, name="test", **options):
        return Cache(name, tmp_path / "store", work_dir=tmp_path / host, **options)

    return open_cache


def files(folder):
    return [path for path in folder.rglob("[!.]*") if path.is_file()]


def age(folder, seconds):
    for path in files(folder):
        os.utime(path, (path.stat().st_atime - seconds, path.stat().st_mtime - seconds))


def test_it_is_used_like_diskcache(on):
    with on("a") as cache:
        cache["bytes"], cache[1, "tuple"], cache["none"] = b"raw", {"a": [1]}, None
        assert cache.set("soon", 1, expire=-1)
        assert cache.set("later", 1, expire=600)
        del cache["bytes"]
        with pytest.raises(KeyError):
            del cache["bytes"]

    for cache in (on("a"), on("b")):
        assert (cache[1.0, "tuple"], cache.get("none", 5), cache["later"]) == ({"a": [1]}, None, 1)
        assert ["bytes" in cache, "soon" in cache, "none" in cache] == [False, False, True]
        with pytest.raises(KeyError):
            cache["soon"]
    assert "later" not in on("a", "other")
    assert on("a").clear() == 4
    assert "later" not in on("a")
    assert "later" not in on("c")


def test_memoize_computes_once_for_all_hosts(on):
    calls = []

    def add(x, *, y=0):
        calls.append(x)
        return x + y

    with on("a") as cache:
        assert [cache.memoize()(add)(1, y=y) for y in (1, 1, 2)] == [2, 2, 3]
    assert (on("b").memoize()(add)(1.0, y=2), calls) == (3, [1, 1])
    typed = on("b", local=True).memoize(typed=True)(add)
    assert [type(typed(x)) for x in (1, 1.0)] == [int, float]


def test_memoize_notices_an_edit_to_the_function_or_to_what_it_reads(on):
    def price(source):
        exec(source, names := {"__name__": "shop"})
        return on("a").memoize()(names["price"])(10)

    source = "RATE = {}\ndef tax(n): return n + {}\ndef price(n): return tax(n * RATE) + {}"

    edits = [(2, 0, 0), (3, 0, 0), (2, 1, 0), (2, 0, 2)]
    assert [price(source.format(*each)) for each in edits] == [20, 30, 21, 22]


def test_memoize_notices_a_method_of_an_argument_and_any_plain_value(on):
    def price(rate, tax):
        exec(source.format(rate, tax), names := {"__name__": "__main__"})
        return on("a").memoize()(names["price"])(names["Item"](10))

    source = """import dataclasses, decimal
TAX = decimal.Decimal({1})
@dataclasses.dataclass
class Item:
    count: int
    def rate(self): return {0}
def price(item): return item.count * item.rate() + TAX"""

    assert [price(*each) for each in [(2, 0), (3, 0), (2, 1)]] == [20, 30, 21]


@pytest.mark.parametrize(
    "change", ["RATE = 3", "TABLE['rate'] = 2", "settings.rate = 2", "os.environ['RATE'] = '2'"]
)
def test_memoize_notices_a_value_that_changes_after_its_first_call(on, monkeypatch, change):
    monkeypatch.setenv("RATE", "1")
    source = """import os, types
RATE, TABLE, settings, calls = 2, {"rate": 1}, types.SimpleNamespace(rate=1), []
def price(n):
    calls.append(n)
    return n * (RATE + TABLE["rate"] + settings.rate + int(os.environ["RATE"]))"""
    exec(source, names := {"__name__": "shop"})
    price = on("a").memoize()(names["price"])
    assert [price(10), price(10)] == [50, 50]

    exec(change, names)

    assert ([price(10), price(10)], names["calls"]) == ([60, 60], [10, 10])


@pytest.mark.parametrize(
    ("holder", "read", "change"),
    [
        ("dataclasses.make_dataclass('S', ['rate'], slots=True)(1)", "H.rate", "H.rate = 2"),
        ("collections.deque([1])", "H[0]", "H[0] = 2"),
        ("bytearray([1])", "H[0]", "H[0] = 2"),
        ("contextvars.ContextVar('rate', default=1)", "H.get()", "H.set(2)"),
        ("1", "eval('H')", "H = 2"),
    ],
)
def test_memoize_notices_a_change_in_any_holder(on, holder, read, change):
    source = (
        f"import collections, contextvars, dataclasses\nH = {holder}\ndef rate(): return {read}"
    )
    exec(source, names := {"__name__": "shop"})
    rate = on("a").memoize()(names["rate"])
    assert rate() == 1

    exec(change, names)

    assert rate() == 2


def test_memoize_notices_a_change_to_a_value_that_its_function_writes_too(on):
    exec(
        "RATE = [1]\ndef price(n):\n    RATE.append(n)\n    return RATE[0]",
        names := {"__name__": "shop"},
    )
    price = on("a").memoize()(names["price"])
    assert price(10) == 1

    names["RATE"][0] = 2

    assert price(10) == 2


@pytest.mark.parametrize(
    "read", ["sys.argv[1]", "os.environ['SHOP_TOKEN']", "PASSWORD", "DB['password']"]
)
def test_memoize_keeps_on_its_host_what_may_depend_on_a_password(on, monkeypatch, read):
    def call(host, password):
        monkeypatch.setattr(sys, "argv", ["shop.py", password])
        monkeypatch.setenv("SHOP_TOKEN", password)
        source = f"import os, sys\ndef log_in(): return {read}, os.urandom(8)"
        names = {"__name__": "shop", "PASSWORD": password, "DB": {"password": password}}
        exec(source, names)
        with on(host) as cache:
            return cache.memoize()(names["log_in"])()

    first = call("a", "hunter2")

    assert call("a", "hunter2") == first
    assert call("a", "swordfish3")[0] == "swordfish3"
    assert call("b", "hunter2") != first
    assert on("b").clear() == 1  # its own, and none in the store


def test_memoize_notices_the_classes_within_arguments_and_a_decorators_state(on):
    def price(rate, tax):
        exec(source.format(rate, tax), names := {"__name__": "__main__"})
        return on("a").memoize()(names["price"])({"items": [names["Item"](10)]})

    source = """import dataclasses, functools
@dataclasses.dataclass
class Item:
    count: int
    def cost(self): return self.count * {0}
class Taxed:
    def __init__(self, function, tax): functools.update_wrapper(self, function); self.tax = tax
    def __call__(self, items): return self.__wrapped__(items) + self.tax
total = Taxed(lambda items: sum(each.cost() for each in items), {1})
def price(order): return total(order["items"])"""

    assert [price(*each) for each in [(2, 0), (3, 0), (2, 1)]] == [20, 30, 21]


def test_memoize_does_not_take_another_threads_change_for_its_functions_own(on):
    def price(host, during):
        source = "CONFIG = {'rate': 2}\ndef price(n):\n    rate = CONFIG['rate']\n"
        exec(source + "    meanwhile.wait()\n    return n * rate", names := {"__name__": "shop"})
        names["meanwhile"] = threading.Barrier(1)
        with on(host) as cache:
            memoized = cache.memoize()(names["price"])
            with mock.patch.object(threading.Barrier, "wait", partial(during, names["CONFIG"])):
                first = memoized(1)
            return first, memoized(1), memoized(10)

    assert price("a", lambda config: config.update(rate=3)) == (2, 3, 30)
    assert price("b", dict) == (2, 2, 20)


@pytest.mark.parametrize("folder", ["site-packages", "checkout"])
@pytest.mark.parametrize("first", ["import taxes.rates", ""])
def test_memoize_notices_another_release_or_edit_of_what_it_imports(cluster, folder, first):
    def price(rate):
        shutil.rmtree(root := cluster.shared / folder, ignore_errors=True)
        (root / "taxes").mkdir(parents=True)
        (root / "taxes/__init__.py").touch()
        (root / "taxes/rates.py").write_text(f"RATE = {rate}")
        if folder == "site-packages":
            (about := root / f"taxes-{rate}.dist-info").mkdir()
            (about / "METADATA").write_text(f"Name: taxes\nVersion: {rate}")
            (about / "top_level.txt").write_text("taxes")
        return cluster.start([sys.executable, "-Bc", code], env={"PYTHONPATH": str(root)}).result

    code = f"""import warmstart
{first}
@warmstart.Cache("prices").memoize()
def price(n):
    from taxes.rates import RATE
    return n * RATE
print(price(10))"""

    assert [price(2), price(3)] == [20, 30]


@pytest.mark.parametrize(
    "expression",
    [
        "os.getenv(f'{shop.upper()}_RATE')",
        "env['NORTH_RATE']",
        "early('north')",
        "os.path.expandvars('$NORTH_RATE')",
        "os.environb[b'NORTH_RATE'].decode()",
        "''.join(value for name, value in env.items() if name.endswith('H_RATE'))",
        "[*ThreadPoolExecutor().map(lambda name: env[name + '_RATE'], [shop.upper()])][0]",
    ],
)
def test_memoize_keys_by_the_variables_that_a_call_has_read(cluster, expression):
    code = f"""import functools, json, os, warmstart
from concurrent.futures import ThreadPoolExecutor
from os import environ as env
early = functools.cache(lambda shop: os.getenv(shop.upper() + "_RATE"))
early("north")
calls = []
@warmstart.Cache("rates").memoize()
def rate(shop):
    calls.append(shop)
    return {expression}
print(json.dumps([rate("north"), len(calls)]))"""
    host = cluster.host()

    found = [
        cluster.start([sys.executable, "-c", code], on=host, env={"NORTH_RATE": each}).result
        for each in "232"
    ]

    assert found[:2] == [["2", 1], ["3", 1]]
    assert found[2] == ["2", 0] or ("items" in expression and found[2][0] == "2")


def test_memoize_notices_the_precision_of_decimals(on):
    third = on("a").memoize("third")(lambda: str(decimal.Decimal(1) / 3))

    for digits in (2, 3):
        with decimal.localcontext(decimal.Context(digits)):
            assert third() == "0." + "3" * digits


def test_memoize_keeps_apart_what_a_function_can_tell_apart(on):
    columns = on("a").memoize("columns")(lambda schema: ",".join(schema))

    assert [columns({"a": 1, "b": 1}), columns({"b": 1, "a": 1})] == ["a,b", "b,a"]
    assert encode_key(OrderedDict(a=1, b=1)) != encode_key(OrderedDict(b=1, a=1))


def test_a_key_that_compares_more_than_can_be_seen_is_refused():
    by_identity = dataclasses.make_dataclass("Tenant", ["plan"], eq=False)
    by_its_own = type("Name", (str,), {"__eq__": lambda self, other: self is other})

    for key in (by_identity("free"), by_its_own("x")):
        with pytest.raises(TypeError):
            encode_key(key)


def test_it_follows_the_key_of_the_run(on, monkeypatch):
    with on("a") as cache:
        cache["k"] = "no key"
    monkeypatch.setenv("WARMSTART_KEY", "team=shop")
    with on("a") as cache:
        assert "k" not in cache
        cache["k"] = "shop"

    assert on("b")["k"] == "shop"


def test_a_write_that_never_left_hides_no_later_one(on, tmp_path):
    on("a", read_only=True)["k"] = "unsent"
    with on("b") as cache:
        cache["k"] = "later"
    age(tmp_path / "a", 61)

    assert on("a")["k"] == "later"


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Point:
    x: int


def test_a_key_is_the_same_under_any_hash_seed():
    code = (
        "from warmstart.entries.keys import *; print(encode_key(({*'abcdef'}, {'a': 1, 'b': 2})))"
    )
    run = [sys.executable, "-c", code]
    seen = {subprocess.check_output(run, env={"PYTHONHASHSEED": seed}) for seed in "12"}
    assert seen == {f"{encode_key((frozenset('fedcba'), {'b': 2.0, 'a': True}))}\n".encode()}


ATOMS = st.sampled_from(
    [None, 0, 1, 1.0, True, 0.5, -0.0, "", "1", b"1", "s1", Colour.RED, Point(1)]
)
KEYS = st.recursive(
    ATOMS,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["a", 1]), inner)
    ),
    max_leaves=3,
)


@given(st.lists(KEYS, min_size=10, max_size=20))
def test_keys_name_one_entry_exactly_when_they_are_equal(keys):
    for first in keys:
        for second in keys:
            assert (encode_key(first) == encode_key(second)) == (first == second)


def test_a_key_with_no_stable_form_is_refused(on):
    with pytest.raises(TypeError, match="not the same in every process"):
        on("a").get(object())


@pytest.mark.parametrize("name", ["../../outside", "..", "a/b", "naïve name", ".hidden"])
def test_a_name_stays_text(on, tmp_path, name):
    with on("a", name) as cache:
        cache["key"] = 1
    assert on("b", name)["key"] == 1
    assert [path.parent.parent.parent.name for path in files(tmp_path / "store")] == ["entries"]


def test_any_damage_is_a_miss_that_gets_replaced(on, tmp_path):
    with on("a") as cache:
        cache["key"] = b"value"
    [path], [copy] = files(tmp_path / "store"), files(tmp_path / "a")
    whole = path.read_bytes()
    copy.unlink(), copy.write_bytes(whole[:-1])
    assert on("a")["key"] == b"value"

    reader = on("b")
    for at in range(len(whole)):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(content)
            assert "key" not in reader
    with reader:
        reader["key"] = b"again"
    assert on("c")["key"] == b"again"


def test_an_entry_under_another_keys_name_is_a_miss(on, tmp_path):
    with on("a") as cache:
        cache["one"], cache["two"] = 1, 2
    first, second = files(tmp_path / "store")
    second.write_bytes(first.read_bytes())

    assert [on("b").get("one"), on("b").get("two")] in ([1, None], [None, 2])


def test_other_hosts_changes_arrive_within_a_minute(on, tmp_path):
    with on("a") as writer:
        writer["changed"] = writer["deleted"] = "old"
    reader = on("b")
    assert reader["changed"] == reader["deleted"] == "old"
    with writer:
        writer["changed"] = "new"
        del writer["deleted"]

    assert reader["changed"] == "old"
    age(tmp_path / "b", 61)
    assert (reader["changed"], reader.get("deleted")) == ("new", None)


def test_the_copy_is_bounded_and_keeps_what_is_used(on, tmp_path):
    cache = on("a", local=True, size_limit=100 * 4096)
    for number in range(300):
        cache[number] = b"x"
        assert 0 in cache
        assert len(files(tmp_path / "a")) <= 100

    assert (1 in cache, 299 in cache) == (False, True)
    assert not (tmp_path / "store").exists()


def test_another_process_sees_uses_to_the_minute(on, tmp_path):
    writer, reader = (on("a", local=True, size_limit=100 * 4096) for _ in range(2))
    for number in range(300):
        writer[number] = b"x"
        if number % 20 == 0:
            age(tmp_path / "a", 61)
            assert 0 in reader


def test_an_entry_and_the_store_are_bounded(on, tmp_path, caplog):
    cache = on("a", size_limit=64 * 4096)
    cache["big"] = b"old"
    assert not cache.set("big", bytes(4 * 4096))
    assert "big" not in cache
    assert "an entry is over" in caplog.text

    for number in range(200):
        cache[number] = b"x"
        cache.close()
    assert 32 < len(files(tmp_path / "store")) <= 64


def test_trust_and_read_only(on, tmp_path):
    key, public = tmp_path / "key", tmp_path / "key.pub"
    generate(key, public)
    for name, options in [
        ("signed", {"sign": key}),
        ("unsigned", {}),
        ("kept", {"read_only": True}),
    ]:
        with on("a", **options) as cache:
            cache[name] = 1
    assert on("b")["unsigned"] == on("a", read_only=True)["kept"] == 1

    with on("b", trust=public) as reader:
        assert [name in reader for name in ("signed", "unsigned", "kept")] == [True, False, False]
        reader["own"] = 1
    assert len(files(tmp_path / "store")) == 2


def test_a_copy_that_another_user_could_write_is_not_used(on, tmp_path):
    on("a", local=True)["key"] = "planted"
    next((tmp_path / "a").iterdir()).chmod(0o777)
    assert "key" not in on("a", local=True)


def write_many(cache, start):
    for number in range(start, start + 50):
        cache[number] = str(number)
        cache["contended"] = [number] * 1000
        assert len(set(cache["contended"])) == 1


def test_threads_and_forked_workers_lose_nothing_without_a_close(on):
    cache = on("a")
    with ThreadPoolExecutor(3) as pool:
        threads = [pool.submit(write_many, cache, start) for start in (0, 50, 100)]
        workers = [FORK.Process(target=write_many, args=(cache, start)) for start in (150, 200)]
        for worker in workers:
            worker.start()
    for worker in workers:
        worker.join()
    cache.close()

    assert [each.result() for each in threads] == [None] * 3
    assert [worker.exitcode for worker in workers] == [0, 0]
    reader = on("b")
    assert [reader.get(number) for number in range(250)] == [str(number) for number in range(250)]


def test_a_fork_amid_another_threads_first_use_hangs_nothing(on, monkeypatch):
    cache, inside, forked = on("a"), threading.Event(), threading.Event()
    find_folder = local._private_folder

    def find_it_slowly(work_dir):
        if threading.current_thread() is first:
            inside.set()
            forked.wait()
        return find_folder(work_dir)

    monkeypatch.setattr(local, "_private_folder", find_it_slowly)
    (first := threading.Thread(target=cache.set, args=("parent", 1))).start()
    inside.wait()
    (worker := FORK.Process(target=cache.set, args=("child", 2))).start()
    forked.set()
    first.join()
    worker.join(30)
    worker.kill()

    assert (worker.exitcode, cache.get("parent"), cache.get("child")) == (0, 1, 2)


def test_a_dead_store_leaves_a_local_cache_and_writes_follow_when_it_is_back(on, tmp_path, caplog):
    (tmp_path / "store").write_text("not a directory")
    with on("a") as cache:
        assert cache.get("key") is None
        cache["key"] = 1
    age(tmp_path / "a", 61)
    assert cache["key"] == 1
    assert "not a directory" in caplog.text

    (tmp_path / "store").unlink()
    cache.close()
    assert on("b")["key"] == 1


def test_a_hung_store_costs_one_lookup_its_deadline(on, monkeypatch, caplog):
    asked = []

    def hang(*_):
        asked.append(1)
        time.sleep(600)
        yield

    monkeypatch.setattr("warmstart.store.directory.Directory.get", hang)
    cache = on("a")

    assert [cache.get(number) for number in range(5)] == [None] * 5
    assert len(asked) == 1
    assert "in 2 s; using this host's copy" in caplog.text


def test_within_a_run_it_takes_the_runs_options_and_is_flushed_at_exit(cluster):
    code = "import sys, warmstart; c = warmstart.Cache('t'); print(c.get(1)); c[1] = sys.argv[1]"

    def run(value, *options):
        return cluster.run(*options, sys.executable, "-c", code, value).finish().out.strip()

    cluster.start([WARMSTART, "keygen", cluster.shared / "key"]).finish()
    assert run("first") == "None"
    assert run("second", "--read-only") == "first"
    assert run("third", "--local-entries") == "None"
    assert run("fourth", "--trust", cluster.shared / "key.pub") == "None"
    assert run("fifth") == "first"
    assert run("sixth", "--sign", cluster.shared / "key") == "None"
    assert run("seventh", "--trust", cluster.shared / "key.pub") == "sixth"


def test_format_v1_opens(tmp_path):
    cache = Cache("fixture", ROOT / "tests/fixtures/store-v1", work_dir=tmp_path, read_only=True)
    assert (cache["raw"], cache[("key", 1, 0.5, None, b"b", {"a": [1]}, {2})]) == (b"raw", {"a": 1})


def test_a_work_directory_that_cannot_be_made_is_only_a_miss(tmp_path):
    with Cache("c", tmp_path / "store", work_dir=tmp_path / "work") as cache:
        cache["shared"] = 1
    (tmp_path / "file").touch()
    cache = Cache("c", tmp_path / "store", work_dir=tmp_path / "file/work")

    assert (cache.get("shared"), cache.get("other"), cache.set("other", 2)) == (1, None, False)


def test_a_write_while_another_thread_imports_multiprocessing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "multiprocessing.util", types.ModuleType("half imported"))
    with Cache("c", tmp_path / "store", work_dir=tmp_path / "one") as cache:
        cache["key"] = 1

    assert Cache("c", tmp_path / "store", work_dir=tmp_path / "two")["key"] == 1


def test_a_stopped_neighbour_costs_writes_and_hangs_nothing(on, tmp_path, caplog):
    cache = on("a", local=True)
    cache["old"] = 1
    [counter] = (tmp_path / "a").rglob(".used")

    with counter.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert not any(cache.set(key, 2) for key in range(100))
        assert cache["old"] == 1

    assert caplog.text.count("keeps it locked") == 1
    assert not list(counter.parent.glob(".draft-*"))
    assert cache.set("new", 3)
