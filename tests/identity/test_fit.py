"""Which of a snapshot's caches serve a program whose factors differ in one way."""

import pytest

from warmstart.identity.candidate import Candidate
from warmstart.identity.fit import Program
from warmstart.identity.key import Key
from warmstart.snapshot.manifest import Manifest
from warmstart.snapshot.stored import Snapshot

ON_CPU = {
    "program": "vllm serve",
    "option:--dtype": "half",
    "python": "3.12",
    "libc": "glibc 2.36",
    "cpu": "x86_64 Xeon",
    "cpu-features": "#1",
    "threads": "8 of 64",
    "compiler:c++": "12",
    **{f"package:{name}": "1" for name in ("torch", "triton", "vllm", "numba", "jax", "idna")},
}
ON_GPU = ON_CPU | {"gpu": "H100", "gpu-driver": "580.65.06"}
ALL = {"vllm", "inductor", "extensions", "triton", "flashinfer", "deep-gemm", "jax", "numba"}


def judge(theirs, ours, **fields):
    fields = {
        "programs": {"": Program.of(theirs).factors},
        "needs": {cache: Program.of(theirs).needs(cache) for cache in ALL},
        "folders": dict.fromkeys(ALL, (1, 1)),
    } | fields
    empty = {"key": "", "build": "", "created": "", "body": "", "compiles": []}
    zero = dict.fromkeys(("generation", "compile_seconds", "files", "size"), 0)
    manifest = Manifest(factors=theirs, **empty, **zero, **fields)
    return Candidate.judge(Snapshot(1, "", 0), manifest, Key.of(ours), Program.of(ours, "vllm"))


@pytest.mark.parametrize(
    ("host", "change", "lost"),
    [
        (ON_CPU, {"package:tabulate": "1", "package:idna": "2", "work-dir": "/x"}, set()),
        (
            ON_CPU,
            {"env:TORCH_NCCL_DEBUG_INFO_TEMP_FILE": "/7", "env:TORCH_COMPILE_JOB_ID": "7"},
            set(),
        ),
        (ON_CPU, {"cpu": "x86_64 another of the kind"}, set()),
        (ON_CPU, {"threads": "7 of 64"}, {"vllm", "inductor"}),
        (ON_CPU, {"cpu-features": "#2"}, {"vllm", "inductor", "extensions", "jax", "numba"}),
        (ON_CPU, {"env:CXXFLAGS": "-O0"}, {"vllm", "inductor", "extensions", "flashinfer"}),
        (ON_CPU, {"env:XLA_FLAGS": "--in-its-own-key", "env:CUDA_HOME": "/opt"}, set()),
        (ON_GPU, {"threads": "64 of 64", "gpu-driver": "580.95.05"}, set()),
        (ON_GPU, {"cpu": "x86_64 EPYC", "cpu-features": "#2"}, {"extensions", "jax", "numba"}),
        (ON_GPU, {"option:--dtype": "float32"}, {"vllm"}),
        (ON_GPU, {"option:--model": "another"}, {"vllm"}),
        (ON_GPU, {"package:flash-attn": "2"}, {"vllm"}),
        (ON_GPU, {"gpu": "A100"}, ALL),
        (ON_GPU, {"gpu-driver": "590.10"}, ALL),
        (ON_GPU, {"cpu": "aarch64 Grace"}, ALL),
        (ON_GPU, {"package:torch": "2"}, ALL - {"jax"}),
        (ON_GPU, {"key:team": "b"}, ALL),
        (ON_GPU, {"member": "0 of 2"}, ALL),
        (ON_GPU, {"libc": "glibc 2.31"}, ALL),
    ],
)
def test_each_compiler_has_its_own_needs(host, change, lost):
    lender = judge(host, host | change)
    assert ALL - {*lender.folders} == lost
    assert lender.may_suffice == ("vllm" not in lost)


def test_on_another_cpu_a_gpus_graphs_come_without_their_cpp_kernels():
    assert judge(ON_GPU, ON_GPU).without_cpu == set()
    assert judge(ON_GPU, ON_GPU | {"threads": "1 of 8"}).without_cpu == {"vllm", "inductor"}


@pytest.mark.parametrize("programs", [{"": {"probe": "1"}}, {}])
def test_a_snapshot_of_an_earlier_release_lends_nothing(programs):
    lender = judge(ON_CPU, ON_CPU, programs=programs, needs={})

    assert (lender.folders, lender.may_suffice) == ({}, False)


@pytest.mark.parametrize(
    ("change", "apart"),
    [
        ({"package:idna": "2"}, set()),
        ({"option:--dtype": "float"}, {"vllm"}),
        ({"env:NUMBA_OPT": "0"}, {"numba"}),
        ({"threads": "1 of 8"}, {"vllm", "inductor"}),
        ({"gpu": "A100"}, ALL),
    ],
)
def test_two_programs_of_one_key_share_a_folder_only_if_they_need_the_same(change, apart):
    first = Program.of(ON_GPU)
    second = Program(Program.of(ON_GPU | change).factors, first.factors)

    assert {cache for cache in ALL if first.folder(cache) != second.folder(cache)} == apart
