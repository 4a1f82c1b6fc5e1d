"""Faults, injected by wrapping a real back end."""

import threading

import pytest

from warmstart.store.bounded import Bounded
from warmstart.store.directory import Directory
from warmstart.store.interface import CHUNK, StoreError, Transient


def test_a_hung_operation_is_left_behind(tmp_path):
    never = threading.Event()

    class Hung(Directory):
        def list(self, folder):
            never.wait()

    with pytest.raises(StoreError, match=f"no answer from {tmp_path} in 0.1 s"):
        Bounded(Hung(tmp_path), deadline=0.1).list("a")
    never.set()


def test_a_read_resumes_where_it_failed(tmp_path):
    class Stale(Directory):
        def get(self, name, start=0, stop=None):
            yield next(super().get(name, start, stop), b"")
            raise Transient("stale file handle")

    content = bytes(range(251)) * (CHUNK // 100)
    store = Bounded(Stale(tmp_path))
    store.put("a/b", [content])

    assert b"".join(store.get("a/b")) == content


def test_a_create_whose_reply_was_lost_still_wins(tmp_path):
    class Forgetful(Directory):
        def create(self, name, content):
            if super().create(name, content):
                raise Transient("timed out")
            return False

    store = Bounded(Forgetful(tmp_path))

    assert store.create("a/b", b"mine")
    assert not store.create("a/b", b"theirs")
