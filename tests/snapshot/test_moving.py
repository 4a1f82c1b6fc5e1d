import pickle
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmstart.snapshot.contents import scan, stamp
from warmstart.snapshot.moving import Move, replaced

OLD, NEW = "/tmp/warmstart-old", "/a much longer/work-dir/warmstart-new"


def container(*fields):
    """As PyTorch's `BytesWriter` writes one."""
    body = (1).to_bytes(8, "big") + b"".join(len(f).to_bytes(8, "big") + f for f in fields)
    return zlib.crc32(body).to_bytes(4, "big") + body


def values(path):
    leaves = st.sampled_from([path, f"x{path}/é" * 40, "other", 7, b"\0machine " + OLD.encode()])
    return st.recursive(leaves, lambda inner: st.lists(inner, max_size=4), max_leaves=8)


def with_path(value):
    if isinstance(value, list):
        return [with_path(each) for each in value]
    return value.replace(OLD, NEW) if isinstance(value, str) else value


@given(values(OLD), st.integers(3, 5), st.integers(0, 3))
def test_a_path_of_another_length_is_replaced_however_deep_it_lies(value, protocol, depth):
    content = pickle.dumps(["padding" * 10, value], protocol)
    for _ in range(depth):
        content = pickle.dumps([container(b"a name", content)], protocol)

    moved = replaced(content, OLD.encode(), lambda text: text.replace(OLD.encode(), NEW.encode()))

    for _ in range(depth):
        [outer] = pickle.loads(moved)
        moved = outer[34:]
        assert outer == container(b"a name", moved)
    assert pickle.loads(moved)[1] == with_path(value)


def stamps(root):
    return {path: stamp((root / path).lstat()) for path in scan(root)}


@pytest.fixture
def move(tmp_path):
    def apply(files, folders, without_cpu=()):
        for path, content in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_bytes(content)
        kept = Move(OLD, NEW, folders, without_cpu).apply(tmp_path, stamps(tmp_path))
        assert kept == stamps(tmp_path)
        return {path: (tmp_path / path).read_bytes() for path in kept}

    return apply


def test_text_follows_its_folder_and_machine_code_stays(move):
    text, code = f'"{OLD}/cache/triton/k" {OLD}'.encode(), f"\x7fELF\0{OLD}".encode()
    cut = pickle.dumps(OLD * 9)[:-9] + b"."
    files = {"triton/k.json": text, "triton/k.so": code, "triton/cut": cut, "numba/unfit": b""}

    assert move(files, {"triton": "triton-2"}) == {
        "triton-2/k.json": f'"{NEW}/cache/triton-2/k" {NEW}'.encode(),
        "triton-2/k.so": code,
        "triton-2/cut": cut,
    }


def test_code_for_another_cpu_is_left_behind(move):
    for_gpu = {"vllm/graph": b"async_compile.triton(", "vllm/triton_cache/launcher.so": b"\0"}
    for_cpu = {"vllm/mixed": b"#include <cpp_prefix.h>", "vllm/a/k.so": b"\0", "vllm/isa/a": b""}
    assert move(for_gpu | for_cpu, {"vllm": "vllm"}, {"vllm"}) == for_gpu
