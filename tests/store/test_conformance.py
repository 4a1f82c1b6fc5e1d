"""What every back end must do. Each runs against a real server or file system."""

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import registries
import servers
from warmstart.store import open_store
from warmstart.store.interface import CHUNK, Missing, NotExclusive
from warmstart.store.lease import Claim, Lease

SERVED = [pytest.param(name, marks=pytest.mark.real) for name in ("s3", "gs", "az")]
SERVED += [pytest.param("oci", marks=[pytest.mark.real, pytest.mark.needs("docker-registry")])]
# MinIO speaks the XML interface that gs:// uses, but ignores Google's condition for a create.
NOT_EXCLUSIVE = ("ftp", "gs", "oci")


@pytest.fixture(scope="module")
def azure(framework):
    framework("azurite")
    with servers.azurite() as variables:
        yield variables


@pytest.fixture(scope="module")
def registry():
    with registries.registry() as server:
        yield server


@pytest.fixture(scope="module")
def ftp():
    with servers.ftp() as url:
        yield url


@pytest.fixture(scope="module")
def anonymous(s3):
    """MinIO without the header in which a Google client puts its token."""
    with servers.proxy(
        s3.port, lambda request: request.headers.__delitem__("Authorization")
    ) as proxy:
        yield proxy.endpoint


@pytest.fixture(params=["directory", "no link or rename", "local", "ftp", *SERVED])
def kind(request):
    return request.param


@pytest.fixture
def store(kind, request, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    location, variables, unique = str(tmp_path / "a store"), {}, os.urandom(4).hex()
    if kind == "no link or rename":
        monkeypatch.setattr(os, "link", unsupported)
        monkeypatch.setattr(Path, "replace", unsupported)
    elif kind == "local":  # through fsspec
        location = f"local://{location}"
    elif kind == "ftp":
        location = f"{request.getfixturevalue('ftp')}/{unique}"
    elif kind == "az":
        location, variables = f"az://lab/{unique}", request.getfixturevalue("azure")
    elif kind == "oci":
        registry = request.getfixturevalue("registry")
        location, variables = f"oci://{registry.host}/lab/{unique}", registry.env
    elif kind in ("s3", "gs"):
        s3 = request.getfixturevalue("s3")
        location = f"{kind}://{s3.bucket(public=kind == 'gs')}/prefix/"
        account = dict.fromkeys(("private_key", "private_key_id", "client_email"), "")
        account |= {"gcs_base_url": request.getfixturevalue("anonymous"), "disable_oauth": True}
        google = {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account), "GOOGLE_ALLOW_HTTP": "true"}
        variables = s3.env if kind == "s3" else google
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return open_store(location)


def read(store, *args):
    return b"".join(store.get(*args))


@pytest.mark.parametrize("size", [0, 10, 9 * CHUNK + 1])
def test_what_is_put_comes_back(store, size):
    content = os.urandom(size)
    store.put("a/b/c", [content[i : i + CHUNK] for i in range(0, size, CHUNK)])
    assert read(store, "a/b/c") == content


def test_ranges(store):
    store.put("a/b", [b"0123456789"])
    ranges = [(2, 5), (7, None), (7, 99), (10, None)]
    assert [read(store, "a/b", *each) for each in ranges] == [b"234", b"789", b"789", b""]


def test_a_put_replaces_and_a_failed_one_leaves_nothing_half_written(store):
    def failing():
        yield from [bytes(CHUNK)] * 9
        raise NotExclusive("the source")

    store.put("a/b", [b"old"])
    store.put("a/b", [b"new"])
    with pytest.raises(NotExclusive, match="the source"):
        store.put("a/c", failing())

    assert read(store, "a/b") == b"new"
    assert [(item.name, item.size) for item in store.list("a")] == [("b", 3)]


def test_what_is_absent(store):
    assert store.list("no/folder") == []
    store.delete("no/folder/name")
    with pytest.raises(Missing):
        read(store, "no/folder/name")


def test_a_listing_is_fresh_and_keeps_to_its_folder(store):
    assert store.list("v1/a") == []
    for name in ("v1/a/one", "v1/a/deep/two", "v1/ab/three"):
        store.put(name, [b"x"])
    assert {item.name for item in store.list("v1/a")} == {"one", "deep/two"}

    store.delete("v1/a/one")
    assert [(item.name, item.size) for item in store.list("v1/a")] == [("deep/two", 1)]


def test_a_create_has_one_winner_or_the_store_says_that_it_cannot(store, kind):
    if kind in NOT_EXCLUSIVE:
        with pytest.raises(NotExclusive):
            Lease(store, "key", "holder").claim()
        return
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda i: store.create("a/b", b"%d" % i), range(8)))

    assert won.count(True) == 1
    assert read(store, "a/b") == b"%d" % won.index(True)
    lease = Lease(store, "key", "holder")
    assert lease.claim() is Claim.WON
    lease.release()
