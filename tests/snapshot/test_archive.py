import contextlib
import io
import os
import sqlite3
import tarfile
import tempfile
from itertools import count
from pathlib import Path
from unittest.mock import Mock

import pytest
import zstandard
from blake3 import blake3
from hypothesis import given
from hypothesis import strategies as st

from warmstart.errors import WarmstartError
from warmstart.snapshot.ahead import PART
from warmstart.snapshot.contents import scan
from warmstart.snapshot.manifest import Manifest, Unusable
from warmstart.snapshot.pack import Body, pack
from warmstart.snapshot.stored import Snapshots
from warmstart.snapshot.tar import TarReader
from warmstart.store import open_store
from warmstart.store.interface import CHUNK

KEY = "0" * 32


def add(folder, body, file, generation=1, key=KEY):
    snapshots = Snapshots(open_store(f"{folder}/store"), KEY)
    details = {"build": "b", "factors": {}, "created": "", "compiles": [], "compile_seconds": 0}
    sizes = {"files": body.files, "size": body.size, "body": body.digest}
    return snapshots, snapshots.add(
        Manifest(key=key, generation=generation, **details, **sizes), file
    )


def publish(folder, files, **options):
    source = Path(tempfile.mkdtemp(dir=folder))
    for name, content in files.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content)
    with tempfile.TemporaryFile() as file:
        return add(folder, pack(source, files, {}, file), file, **options)


def restore(folder, snapshots):
    staging = Path(tempfile.mkdtemp(dir=folder))
    snapshots.open(snapshots.list()[0]).unpack(staging)
    return staging


names = st.binary(min_size=1, max_size=120).map(
    lambda b: "f" + os.fsdecode(b.translate(None, b"/\0"))
)


@given(st.dictionaries(names.map("folder/{}".format), st.binary(max_size=2000), max_size=5))
def test_any_files_come_back_the_same(files):
    with tempfile.TemporaryDirectory() as folder:
        staging = restore(folder, publish(folder, files)[0])
        assert {str(p.relative_to(staging)): p.read_bytes() for p in staging.glob("*/*")} == files


def test_links_modes_and_times_come_back(tmp_path):
    source = tmp_path / "source"
    (source / "v1").mkdir(parents=True)
    (source / "v1/tool").write_bytes(os.urandom(3 * CHUNK))
    (source / "v1/tool").chmod(0o755)
    os.utime(source / "v1/tool", (1e9, 1e9))
    (source / "current").symlink_to("v1")

    with tempfile.TemporaryFile() as file:
        staging = restore(tmp_path, add(tmp_path, pack(source, scan(source), {}, file), file)[0])

    tool = staging / "current/tool"
    assert tool.read_bytes() == (source / "v1/tool").read_bytes()
    assert (os.access(tool, os.X_OK), tool.stat().st_mtime) == (True, 1e9)
    assert os.readlink(staging / "current") == "v1"


def test_every_flipped_bit_and_every_truncation_is_caught(tmp_path):
    snapshots, _ = publish(tmp_path, {"a/kernel.so": b"code" * 100, "b": b"more"})
    [path] = tmp_path.glob("store/v1/snapshots/*/*")
    whole = path.read_bytes()
    damaged = [whole[:length] for length in range(len(whole))] + [whole + b"\0"]
    damaged += [
        whole[:i] + bytes([whole[i] ^ 1 << i % 8]) + whole[i + 1 :] for i in range(len(whole))
    ]

    for content in damaged:
        path.write_bytes(content)
        with pytest.raises(Unusable):
            restore(tmp_path, snapshots)


@pytest.mark.parametrize(
    "members",
    [
        [("../outside", tarfile.REGTYPE, "")],
        [("/absolute", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "..")],
        [("link", tarfile.SYMTYPE, "/etc")],
        [("link", tarfile.SYMTYPE, "x"), ("link/file", tarfile.REGTYPE, "")],
        [("hard", tarfile.LNKTYPE, "/etc/passwd")],
        [("device", tarfile.CHRTYPE, "")],
        [("pipe", tarfile.FIFOTYPE, "")],
        [("x" * 300, tarfile.REGTYPE, "")],
        [("d/" * 200 + "deep", tarfile.REGTYPE, "")],
        [("h" * 20_000, tarfile.REGTYPE, "")],
        [("twice", tarfile.REGTYPE, "")] * 2,
    ],
)
def test_nothing_but_plain_files_and_sibling_links_is_unpacked(tmp_path, members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    content = zstandard.compress(buffer.getvalue())
    with tempfile.TemporaryFile() as file:
        file.write(content)
        snapshots, _ = add(tmp_path, Body(blake3(content).hexdigest(), len(members), 0), file)

    with pytest.raises(Unusable):
        restore(tmp_path, snapshots)
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize(("files", "size"), [(1_000_001, 0), (1, 64 * 10**9 + 1)])
def test_a_snapshot_past_a_limit_is_refused_by_its_head_alone(tmp_path, files, size):
    with tempfile.TemporaryFile() as empty:
        snapshots, snapshot = add(tmp_path, Body("", files, size), empty)
    with pytest.raises(Unusable, match="pass the limit"):
        snapshots.open(snapshot)


def test_a_body_cannot_unpack_to_more_than_its_manifest_says(tmp_path):
    (tmp_path / "zeros").write_bytes(bytes(10 * CHUNK))
    with tempfile.TemporaryFile() as file:
        snapshots, _ = add(tmp_path, Body(pack(tmp_path, ["zeros"], {}, file).digest, 1, 10), file)
    with pytest.raises(Unusable, match="more than its manifest says"):
        restore(tmp_path, snapshots)
    assert list(tmp_path.glob("*/zeros")) == []


def test_a_store_that_trickles_is_given_up_on(tmp_path, monkeypatch):
    snapshots, snapshot = publish(tmp_path, {"a": b"1"})
    monkeypatch.setattr("warmstart.snapshot.stored.time", Mock(monotonic=count(step=11).__next__))
    with pytest.raises(WarmstartError, match="the store sends only"):
        snapshots.open(snapshot).unpack(None, slowest=500e3)


def test_a_download_ends_at_its_deadline(tmp_path, monkeypatch):
    snapshots, snapshot = publish(tmp_path, {"a": b"1"})
    monkeypatch.setattr("warmstart.snapshot.stored.time", Mock(monotonic=count(step=11).__next__))
    with pytest.raises(WarmstartError, match="has not come within 10 s"):
        snapshots.open(snapshot).unpack(None, patience=10)


def test_a_snapshot_of_another_key_is_refused(tmp_path):
    snapshots, _ = publish(tmp_path, {"a": b"1"}, key="1" * 32)
    with pytest.raises(Unusable, match="another key"):
        restore(tmp_path, snapshots)


def test_readers_pick_the_highest_generation_then_the_lowest_hash(tmp_path):
    added = [publish(tmp_path, {"a": b"%d" % i}, generation=g) for i, g in enumerate([9, 10, 10])]
    (tmp_path / f"store/v1/snapshots/{KEY}/notes.txt").touch()

    best, second = sorted((snapshot for _, snapshot in added[1:]), key=lambda s: s.digest)
    assert added[0][0].list() == [best, second, added[0][1]]


def test_databases_locks_drafts_and_host_files_are_left_out(tmp_path):
    left_out = ["locks/a", "ext/lock", "a.lock", "cache.db-wal", "model.12.tmp", "tmp.pid_1_x/a"]
    for name in [*left_out, "vllm/gpu_p2p_access_cache_for_0,1.json", "vllm/model"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    sqlite3.connect(tmp_path / "unnamed").execute("create table t (a)").connection.close()
    (tmp_path / "escape").symlink_to("/etc/passwd")
    os.mkfifo(tmp_path / "pipe")

    assert list(scan(tmp_path)) == ["vllm/model"]


def test_weights_are_left_out(tmp_path):
    exported = ["inductor/c1/a.wrapper.cpp", "inductor/c1/a.wrapper.so", "inductor/c1/consts/b.o"]
    of_sglang = ["sglang/paged_experts/0.bin", "sglang/ple/table", "sglang/model_streamer/a/b"]
    for name in [*exported, *of_sglang, "vllm/model.safetensors", "inductor/c2/kernel.so"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    assert list(scan(tmp_path)) == ["inductor/c2/kernel.so"]


def test_a_secret_is_found_across_two_chunks(tmp_path):
    (tmp_path / "a").write_bytes(bytes(CHUNK - 4) + b"hunter2hunter2")
    with pytest.raises(WarmstartError, match="a holds the value of HF_TOKEN"):
        pack(tmp_path, ["a"], {"hunter2hunter2": "HF_TOKEN"}, io.BytesIO())


def test_a_large_snapshot_comes_in_ranges_and_each_is_checked(tmp_path):
    content = os.urandom(4 * PART + 5)
    snapshots, _ = publish(tmp_path, {"large": content})
    before = snapshots.store.requests

    assert (restore(tmp_path, snapshots) / "large").read_bytes() == content
    assert snapshots.store.requests - before == 1 + 5

    [path] = tmp_path.glob("store/v1/snapshots/*/*")
    with path.open("r+b") as file:
        file.seek(3 * PART)
        file.write(b"damage")
    with pytest.raises(Unusable):
        restore(tmp_path, snapshots)


@given(
    st.lists(st.tuples(names, st.binary(max_size=600), st.integers(-(10**9), 10**11)), max_size=4),
    st.integers(1, 2000),
)
def test_the_reader_reads_what_tarfile_writes_however_it_is_cut(files, cut):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content, mtime in files:
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), mtime
            archive.addfile(member, io.BytesIO(content))
    whole = buffer.getvalue()

    members = TarReader(whole[at : at + cut] for at in range(0, len(whole), cut))

    assert [(m.name, b"".join(members.content()), m.mtime) for m in members] == files


@given(st.lists(st.tuples(st.integers(0, 2047), st.integers(0, 255)), max_size=4))
def test_a_malformed_header_is_only_ever_a_value_error(changes):
    whole = bytearray(tarfile.TarInfo("é" * 200).tobuf() + bytes(1024))
    for at, byte in changes:
        whole[at] = byte
    with contextlib.suppress(ValueError):
        assert all(member.size >= 0 for member in TarReader(iter([bytes(whole)])))
