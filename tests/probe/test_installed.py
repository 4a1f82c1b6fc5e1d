"""A package counts by its content, and one that is as it was installed has nothing to add."""

import base64
import hashlib
import os
import sys
import time
import types

import pytest

from warmstart.probe.sources import installed


@pytest.fixture
def file(tmp_path, monkeypatch):
    (path := tmp_path / "shop/__init__.py").parent.mkdir()
    path.write_text("RATE = 1")
    digest = base64.urlsafe_b64encode(hashlib.sha256(b"RATE = 1").digest()).decode().rstrip("=")
    (record := tmp_path / "shop_cpu-1.dist-info/RECORD").parent.mkdir()
    record.write_text(f"shop/__init__.py,sha256={digest},8\r\n")
    for each in (path, record):
        os.utime(each, (1e9, 1e9))
    monkeypatch.setitem(sys.modules, "shop", types.SimpleNamespace(__path__=[str(path.parent)]))
    return path


def edits():
    installed._edits_in.cache_clear()  # as in a new process
    return installed.edits_to("shop")


def test_a_file_that_was_only_touched_is_no_edit(file):
    assert edits() == ""
    file.touch()
    assert edits() == ""


def test_each_edit_has_a_digest_of_its_own(file):
    found = {edits()}
    for path, text in [(file, "RATE = 2"), (file, "RATE = 3"), (file.with_name("new.py"), "")]:
        path.write_text(text)
        found.add(edits())

    assert len(found) == 4


def test_an_edit_of_the_same_size_counts_in_an_image_whose_times_are_all_alike(file):
    file.write_text("RATE = 2")
    os.utime(file, (1e9, 1e9))

    assert edits() != ""


def test_an_edit_of_the_same_size_counts_if_it_sets_the_time_back_just_after_the_install(file):
    file.write_text("RATE = 2")
    os.utime(file, (1e9 - 1, 1e9 - 1))

    assert edits() != ""


def test_a_checkout_counts_whole(file):
    (file.parents[1] / "shop_cpu-1.dist-info/RECORD").unlink()
    assert edits() != ""


def test_an_older_file_of_the_same_size_counts_in_whatever_order_an_image_was_unpacked(file):
    file.write_text("RATE = 2")
    os.utime(file, (9e8, 9e8))
    time.sleep(0.02)
    record = file.parents[1] / "shop_cpu-1.dist-info/RECORD"
    digest = base64.urlsafe_b64encode(hashlib.sha256().digest()).decode().rstrip("=")
    with record.open("a") as rows:
        for number in range(60):
            (other := file.with_name(f"m{number}.py")).touch()
            os.utime(other, (1e9, 1e9))
            rows.write(f"shop/{other.name},sha256={digest},0\n")

    assert edits() != ""
