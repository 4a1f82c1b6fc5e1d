import contextlib
import os
import pickle
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cluster import WARMSTART
from warmstart.snapshot.artifacts import NotAnArtifact, sources

CPP, TRITON = 'extern "C" void kernel() {}\n', "@triton.jit\ndef triton_poi_0(x): pass\n"
WRAPPER = f"""
cpp_fused_0 = async_compile.cpp_pybinding(['float*'], r'''
{CPP}''')
triton_poi_0 = async_compile.triton('triton_poi_0', '''
{TRITON}''', device_str='cuda')
def call(args): pass
"""


def container(*fields):
    body = b"".join(
        field.to_bytes(8, "big")
        if isinstance(field, int)
        else len(field).to_bytes(8, "big") + field
        for field in fields
    )
    return zlib.crc32(body).to_bytes(4, "big") + body


ARTIFACT = container(b"header", container(100, pickle.dumps([pickle.dumps({"source": WRAPPER})])))


def test_python_cpp_and_triton_are_found_at_any_depth():
    assert sources(ARTIFACT) == [
        ("wrapper", "output_code.py", WRAPPER),
        ("c++", "cpp_fused_0.cpp", CPP),
        ("triton", "triton_poi_0.py", TRITON),
    ]


def test_nothing_is_unpickled(cluster):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(cluster.shared / "ran"),)

    (cluster.shared / "model").write_bytes(pickle.dumps([Trap(), WRAPPER]))
    out = cluster.shared / "out"

    cluster.start([WARMSTART, "decode", cluster.shared / "model", "-o", out]).finish()

    assert not (cluster.shared / "ran").exists()
    assert (out / "0002-cpp_fused_0.cpp").read_text() == CPP
    assert "0003-triton_poi_0.py\ttriton\t2\tmodel" in (out / "index.tsv").read_text()
    again = cluster.start([WARMSTART, "decode", cluster.shared / "model", "-o", out])
    assert "not an empty directory" in again.finish(125).err


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (ARTIFACT[:-9], "truncated"),
        (pickle.dumps(WRAPPER)[:-30] + b".", "truncated"),
        (b"\x50\x2a\x4d\x18\x04", "truncated"),
        (b"just some text", "not a snapshot, or an artifact"),
        (b"", "not a snapshot, or an artifact"),
        (pickle.dumps([1]), "no generated source"),
    ],
    ids=range(6),
)
def test_a_truncated_or_foreign_file_gets_one_line(cluster, content, reason):
    (cluster.shared / "file").write_bytes(content)
    out = cluster.shared / "out"

    job = cluster.start([WARMSTART, "decode", cluster.shared / "file", "-o", out]).finish(125)

    [line] = job.err.splitlines()
    assert reason in line
    assert not out.exists()


def spliced(content, at, length, other):
    at %= len(content) + 1
    return content[:at] + other + content[at + length :]


CONTENT = st.recursive(
    st.binary(max_size=80)
    | st.sampled_from([ARTIFACT, pickle.dumps(WRAPPER, 2), pickle.dumps(WRAPPER, 5)]),
    lambda inner: st.one_of(
        st.lists(inner | st.integers(0, 2**64 - 1) | st.integers(0, 999)).map(
            lambda f: container(*f)
        ),
        inner.map(pickle.dumps),
        st.builds(spliced, inner, st.integers(0, 999), st.integers(0, 9), st.binary(max_size=9)),
    ),
    max_leaves=8,
)


@settings(max_examples=500)
@given(CONTENT)
def test_no_bytes_crash_or_hang_the_decoder(content):
    with contextlib.suppress(NotAnArtifact):
        assert all("/" not in name and text is not None for _, name, text in sources(content))


def test_bytes_made_to_be_slow_are_refused():
    with pytest.raises(NotAnArtifact, match="layout"):
        sources(container(*[1_000_000] * 300_000))
