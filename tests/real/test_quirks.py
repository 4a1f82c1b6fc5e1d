"""Services that are nearly S3, and strict policies: real MinIO behind `lab/quirks.py`."""

import contextlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import quirks
from cluster import WARMSTART, WORKLOADS, until
from warmstart.snapshot.index import Index, Pointer
from warmstart.snapshot.stored import Snapshots
from warmstart.store import open_store
from warmstart.store.interface import Shared, StoreError


@pytest.fixture
def behind(cluster, s3, bucket):
    """Puts a quirk before the cluster's store, and returns what the proxy remembers."""
    cluster.env["WARMSTART_NO_BYTECODE"] = "1"
    with contextlib.ExitStack() as stack:

        def put(quirk):
            proxy = stack.enter_context(quirks.serving(s3, quirk))
            cluster.env["AWS_ENDPOINT_URL"] = proxy.endpoint
            return proxy.memory

        yield put


@pytest.fixture
def here(cluster, only_variables):
    def open_it():
        only_variables(cluster.env)
        return open_store(cluster.env["WARMSTART_STORE"])

    return open_it


def job(cluster, toy, name, size):
    """As in a real job, no member compiles or ends before all have got there."""
    met, done = cluster.shared / f"{name}-met", cluster.shared / f"{name}-done"
    members = [
        toy(f"--member={name}:{n}/{size}", KERNELS=f"rank{n}", HOLD_START=met, HOLD_END=done)
        for n in range(size)
    ]
    for file, variable in ((met, "TOY_HOLD_START"), (done, "TOY_HOLD_END")):
        for each in members:
            each.says(variable, 180)
        file.touch()
    assert [each.finish().report["warnings"] for each in members] == [[]] * size
    return [each.report["outcome"] for each in members]


@pytest.mark.parametrize(
    ("quirk", "size"),
    [(quirks.rate, 8), (quirks.conflict, 2), (quirks.no_overwrite, 2)],
    ids=["one write a second", "409 on a create", "no overwrite"],
)
def test_a_job_gets_warm(cluster, toy, behind, quirk, size):
    memory = behind(quirk)

    assert job(cluster, toy, "first", size) == ["compiled"] * size
    assert job(cluster, toy, "second", size) == ["warm"] * size
    assert memory.refused


def test_a_crowd_that_writes_one_name_does_not_queue(behind, here):
    memory = behind(quirks.rate)
    store = here()

    def write(number):
        Snapshots(store, "key").note_use()
        Index(store).write("name", Pointer(f"key{number}"))

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(write, range(32)))

    assert memory.refused
    assert store.errors == 0
    assert len(store.list("v1/used")) == len([*Index(store).read("name")]) == 1


def test_a_write_that_matters_waits_for_its_turn(behind, here):
    behind(quirks.rate)
    store = here()

    assert store.create("a/b", b"first")
    assert not store.create("a/b", b"second")
    store.put("a/b", [b"third"])

    assert b"".join(store.get("a/b")) == b"third"


def test_a_shared_name_that_no_one_could_write_is_an_error(behind, here):
    behind(quirks.denying("PUT"))
    with pytest.raises(StoreError, match="403 AccessDenied"):
        here().put("a/b", Shared())


@pytest.mark.parametrize("quirk", [quirks.timeout, quirks.region])
def test_a_build_is_published_and_restored(toy, behind, quirk):
    memory = behind(quirk)

    reports = [toy().finish().report for _ in range(2)]

    assert [(each["outcome"], each["warnings"]) for each in reports] == [
        ("compiled", []),
        ("warm", []),
    ]
    assert memory.refused


def test_a_store_without_bulk_deletes_deletes(behind, here):
    behind(quirks.no_bulk_delete)
    (store := here()).put("a/b", [])
    store.delete("a/b")
    assert store.list("a") == []


def test_an_unknown_operation_is_not_told_as_a_lack_of_exclusive_create(behind, here):
    behind(lambda request, _: (501, "NotImplemented"))
    with pytest.raises(StoreError, match=r"cannot write to .* \(501 NotImplemented\)"):
        here().delete("a/b")


def test_keys_that_expire_are_read_again(cluster, s3, bucket, behind, here):
    def issue():
        keys = s3.reader(bucket)
        lines = [f"{name.lower()} = {value}" for name, value in keys.items()]
        file.write_text("\n".join(["[default]", *lines]))
        return keys["AWS_ACCESS_KEY_ID"]

    memory, file = behind(quirks.expiry), cluster.shared / "credentials"
    del cluster.env["AWS_ACCESS_KEY_ID"], cluster.env["AWS_SECRET_ACCESS_KEY"]
    cluster.env["AWS_SHARED_CREDENTIALS_FILE"] = str(file)
    first, store = issue(), here()
    assert store.list("a") == []

    memory.expired.add(first)
    with pytest.raises(StoreError, match="400 ExpiredToken"):
        store.list("a")
    issue()

    assert store.list("a") == []


def test_without_overwriting_a_long_build_keeps_its_lease(cluster, behind, go):
    """`faulty.py` shortens a lease to half a second."""
    memory = behind(quirks.no_overwrite)
    argv = [sys.executable, WORKLOADS / "faulty.py", "run", sys.executable, WORKLOADS / "toy.py"]
    builder = cluster.start(argv, env={"TOY_HOLD": str(go)}).says("cannot be rewritten")
    waiter = cluster.run(sys.executable, WORKLOADS / "toy.py").says("waiting for")

    def renewals():
        return sum("/leases/" in name for name in [*memory.written])

    before = renewals()
    until(lambda: renewals() > before + 10)
    go.touch()

    assert waiter.result["compiled"] == []
    assert len(builder.finish().report["warnings"]) == 1


# What `doctor` must find, as the check and its status.
BAD_STORES = {
    "rate": (quirks.rate, {}),
    "timeout": (quirks.timeout, {}),
    "conflict": (quirks.conflict, {}),
    "no bulk delete": (quirks.no_bulk_delete, {}),
    "region": (quirks.region, {}),
    "no overwrite": (quirks.no_overwrite, {"rewrite": "warning", "delete": "warning"}),
    "no delete": (quirks.denying("DELETE"), {"delete": "warning"}),
    "no condition": (quirks.no_condition, {"exclusive create": "warning"}),
    "ignored condition": (quirks.ignored_condition, {"exclusive create": "warning"}),
    "read-only": (quirks.denying("PUT POST DELETE"), {"write": "problem"}),
    "write-only": (quirks.denying("GET"), {"write": "problem"}),
    "no listing": (quirks.denying("LIST"), {"reach": "problem"}),
    "no listing of snapshots": (quirks.denying("LIST", "/snapshots"), {"reach": "problem"}),
    "no snapshots": (quirks.denying("PUT", "/snapshots/"), {"write": "problem"}),
    "no leases": (quirks.denying("PUT", "/leases/"), {"exclusive create": "problem"}),
    "no listing of leases": (quirks.denying("LIST", "/leases"), {"exclusive create": "problem"}),
    "no index": (quirks.denying("PUT", "/index/"), {}),
    "no reading of the index": (quirks.denying("GET", "/index/"), {}),
}


@pytest.mark.parametrize("kind", BAD_STORES)
def test_compile_works_on_every_store_that_doctor_approves(cluster, s3, behind, examine, kind):
    quirk, expected = BAD_STORES[kind]
    cluster.env["WARMSTART_STORE"] = f"s3://{s3.bucket(public=True)}"
    behind(quirk)

    assert examine() == expected


def test_doctor_for_a_reader_writes_nothing(cluster, behind):
    memory = behind(quirks.denying("PUT POST DELETE"))

    out = cluster.start([WARMSTART, "doctor", "--json", "--read-only", sys.executable]).finish().out

    assert "store: reach" in [each["check"] for each in json.loads(out)]
    assert memory.refused == []
