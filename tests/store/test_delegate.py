"""A directory by way of another process, as on a FUSE mount."""

import os
from pathlib import Path

import pytest

from cluster import until
from warmstart.store import mounts
from warmstart.store.bounded import Bounded
from warmstart.store.delegate import Delegate
from warmstart.store.directory import Directory
from warmstart.store.interface import CHUNK, Missing, StoreError


@pytest.fixture
def delegate(tmp_path):
    return Delegate(Directory(tmp_path / "store"))


def test_objects_and_errors_cross_whole(delegate, tmp_path):
    chunks = [os.urandom(CHUNK), b"", os.urandom(3 * CHUNK)]
    delegate.put("a/b", chunks)

    assert next(delegate.get("a/b")) == chunks[0]  # and the rest is left unread
    assert b"".join(delegate.get("a/b")) == b"".join(chunks)
    assert (delegate.create("a/b", b""), delegate.create("a/c", b"")) == (False, True)
    with pytest.raises(Missing):
        next(delegate.get("a/d"))
    with pytest.raises(StoreError, match="not a directory"):
        delegate.put("a/b/c", chunks)


def test_a_put_that_is_cut_short_leaves_nothing(delegate):
    def failing():
        yield from [bytes(CHUNK)] * 3
        raise OSError("the source")

    with pytest.raises(OSError, match="the source"):
        delegate.put("a/b", failing())

    assert until(lambda: delegate.list("a") == [])


def test_a_killed_process_is_replaced_in_mid_read(delegate):
    (store := Bounded(delegate)).put("a/b", [content := os.urandom(8 * CHUNK)])
    first = next(chunks := store.get("a/b"))

    delegate._process.kill()
    delegate._process.wait()

    assert first + b"".join(chunks) == content


def test_which_paths_are_on_fuse(tmp_path, monkeypatch):
    kinds = {f"{tmp_path}/bucket": "fuse.s3fs", f"{tmp_path}/nfs": "nfs4"}
    kinds[f"{tmp_path}/nfs/in"] = "fuse"
    monkeypatch.setattr(mounts, "_kinds", lambda: kinds)
    for link, target in {"link": "beside/../bucket/a", "loop": "loop"}.items():
        (tmp_path / link).symlink_to(target)
    asked, readlink = [], os.readlink
    monkeypatch.setattr(os, "readlink", lambda path: asked.append(path) or readlink(path))
    names = ["bucket", "bucket/a/b", "link/b", "nfs/in/a", "bucket2", "nfs/a", "loop"]

    on_fuse = [name for name in names if mounts.is_on_fuse(tmp_path / name)]

    assert on_fuse == names[:4]
    assert not any(Path(path).is_relative_to(mount) for path in asked for mount in kinds)
