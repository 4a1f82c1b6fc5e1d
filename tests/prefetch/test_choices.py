"""What is fetched ahead, and how much."""

import json
import mmap
import os
import subprocess
import sys
import zlib

import pytest

from pagecache import evict, is_cached
from warmstart import engines
from warmstart.engines.hub_download import certain
from warmstart.plan.plan import Plan
from warmstart.plan.settings import Settings
from warmstart.prefetch import footprint, reader
from warmstart.prefetch.footprint import Footprint
from warmstart.prefetch.workers import Workers

SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]


@pytest.mark.parametrize(
    ("files", "taken"),
    [
        ([*SHARDS, "pytorch_model.bin", "original/model.safetensors", "config.json"], SHARDS),
        (["pytorch_model.bin", "training_args.bin"], ["pytorch_model.bin"]),
        ([*SHARDS, "consolidated.safetensors"], []),
        ([*SHARDS, "model-00001-of-00003.safetensors"], []),
        (["a.Q4.gguf"], []),
    ],
)
def test_weights_are_guessed_only_if_there_is_no_choice(files, taken):
    assert certain(files) == taken


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("vllm serve org/m --tokenizer org/t --lora-modules a=org/a", ["org/m", "org/a"]),
        ("vllm serve org/m --load-format safetensors", ["org/m"]),
        ("vllm serve org/m --load-format ipc_cache", []),
        ("vllm serve org/m --load-format sharded_state", []),
        ("vllm serve org/m --ignore-patterns *.safetensors", []),
        ("vllm serve s3://bucket/model", []),
        ("sglang serve --model-path org/m", ["org/m"]),
        ("sglang serve --model-path org/m --load-format dummy", []),
    ],
)
def test_the_weights_that_an_engine_is_sure_to_read(line, names):
    assert [each.name for each in engines.recognise(line.split(), {}).weights] == names


@pytest.mark.parametrize(
    ("groups", "limits", "room"),
    [
        ("0::/", {"memory.max": "max"}, 4_096_000),
        ("0::/pod/own", {"pod/memory.max": "3000", "pod/own/memory.max": "max"}, 1500),
        ("4:memory:/hidden\n3:cpu:/", {"memory/memory.limit_in_bytes": "1000"}, 500),
    ],
)
def test_it_takes_half_of_the_tightest_limit(tmp_path, groups, limits, room):
    files = {"proc/meminfo": "MemAvailable:   8000 kB", "proc/self/cgroup": groups}
    for name, text in (files | {f"sys/fs/cgroup/{n}": v for n, v in limits.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")

    assert reader.room(tmp_path) == room


@pytest.fixture
def cold(tmp_path):
    files = [tmp_path / name for name in "abc"]
    for file in files:
        file.write_bytes(bytes(1 << 20))
        evict(file)
    if is_cached(files[0]):
        pytest.skip("the temporary directory is in memory")
    return files


def test_reading_stops_when_the_room_is_used(cold, monkeypatch):
    monkeypatch.setattr(reader, "room", lambda: 2_500_000)

    reader._Reader([(str(file), 0, 1 << 30) for file in cold]).work()

    assert [*map(is_cached, cold)] == [True, True, False]


def test_a_directory_stands_for_its_python_sources(cold, tmp_path):
    sources = [file.rename(file.with_suffix(".py")) for file in cold[:2]]
    for name in "0123":
        (tmp_path / f"{name}.py").mkdir()

    reader._Reader([(f"{tmp_path}/", 0, 1 << 30)]).work()

    assert [*map(is_cached, [*sources, cold[2]])] == [True, True, False]


def test_what_is_no_file_is_passed_over(cold, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    odd = [tmp_path / "pipe", "/dev/zero", tmp_path, tmp_path / "gone", "a\0b"]

    Workers().read([(str(each), 0, 1 << 40) for each in (cold[0], *odd, cold[1])], at_once=2)

    assert [*map(is_cached, cold)] == [True, True, False]


@pytest.fixture
def plan(tmp_path):
    settings = Settings(store=str(tmp_path / "store"), work_dir=tmp_path)
    return Plan.make([sys.executable, "job.py"], {}, settings)


def save(plan, paths, *, has_compiled=False):
    (noted := plan.settings.work_dir / "noted").write_text("\n".join(paths))
    Footprint(plan).save(noted, has_compiled=has_compiled)
    return [path for path, _, _ in Footprint(plan).known]


def test_a_footprint_has_installed_files_and_changes_only_for_a_warm_start(plan):
    first, second = ([f"/env/site-packages/{name}/{n}.py" for n in range(300)] for name in "ab")
    own = ["/app/job.py", f"{plan.settings.work_dir}/warmstart-key/cache/kernel.so"]

    assert save(plan, first[:10]) == []
    assert save(plan, [*own, *first, *first], has_compiled=True) == first
    assert save(plan, first[5:]) == first
    assert save(plan, second, has_compiled=True) == first
    assert save(plan, second) == second


@pytest.mark.parametrize("value", [b"junk", zlib.compress(b"{}"), [["/etc/shadow", 0, 1]]])
def test_a_footprint_that_is_bad_leads_nowhere(plan, value):
    value = value if isinstance(value, bytes) else zlib.compress(json.dumps(value).encode())
    (first := Footprint(plan))._entries.set(first._name, value, pickled=False, expire=None)
    first._entries.flush()

    assert Footprint(plan).known == []


def test_of_a_library_only_what_was_touched_counts(tmp_path):
    (library := tmp_path / "lib big.so.1").write_bytes(bytes(64 << 20))
    evict(library)
    code = f"""import mmap, sys
mapped = mmap.mmap((file := open(sys.argv[1])).fileno(), 0, prot={mmap.PROT_READ})
print(mapped[40 << 20], flush=True), input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, library], **pipes) as process:
        process.stdout.readline()
        blocks = {block for path, block in footprint._touched(process.pid) if path == str(library)}
        process.communicate(b"\n")

    assert (40 << 20) // footprint._BLOCK in blocks
    assert len(blocks) <= 16  # the kernel maps some of a page's neighbours with it
