"""An environment with no bytecode, and Python's own audit event as the count of compiles."""

import compileall
import json
import os
import shutil
import subprocess
import sys

import pytest

from cluster import WARMSTART
from warmstart.transfer.bytecode import LOOK_EVERY

MODULES = 12
PROGRAM = f"""
import json, sys
compiled = []
sys.addaudithook(lambda event, args: event == "compile" and compiled.append(str(args[1])))
values = [__import__(f"m{{n}}").value for n in range({MODULES})]
print(json.dumps({{"compiled": sum("/lib-packages/" in f for f in compiled), "last": values[-1]}}))
"""
# The first ones are compiled before the probe finds that enough is missing.
BEFORE_ASKING = 1


def install(folder, name, files, metadata=""):
    (info := folder / f"{name}-1.dist-info").mkdir(exist_ok=True)
    (info / "RECORD").write_text("".join(f"{each},,\n" for each in files))
    (info / "METADATA").write_text(f"Name: {name}\n{metadata}\n")


@pytest.fixture
def packages(cluster):
    folder = cluster.shared / "lib-packages"
    folder.mkdir()
    for n in range(MODULES):
        source = f"text = {os.urandom(70_000).hex()!r}\nvalue = 'old'\n"
        (folder / f"m{n}.py").write_text(f"{source}def where(): return where.__code__.co_filename")
    install(folder, "numba", ["numba/__init__.py"], "Requires-Dist: Its.Helper>=1")
    install(folder, "its_helper", [f"m{n}.py" for n in range(MODULES)])
    del cluster.env["WARMSTART_NO_BYTECODE"]
    cluster.env |= {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    return folder


@pytest.fixture
def start(cluster, packages):
    def start(*options, subcommand="run", args=(), **more):
        command = [sys.executable, "-c", PROGRAM, *args]
        return cluster.start([WARMSTART, subcommand, *options, "--", *command], **more).finish()

    return start


def test_another_command_on_a_fresh_host_compiles_next_to_nothing(cluster, start, packages):
    assert start().result["compiled"] == MODULES
    for file in packages.iterdir():
        os.utime(file, (1e9, 1e9))

    warm = start(args=["another"])

    assert warm.result["compiled"] <= BEFORE_ASKING
    assert warm.err == ""
    assert len(cluster.all_snapshots()) == 1
    assert not (packages / "__pycache__").exists()


def test_an_environment_in_another_place_shares_it(cluster, start, packages):
    start()
    stored, moved = cluster.all_snapshots(), cluster.shared / "checkout-2/lib-packages"
    shutil.copytree(packages, moved)
    install(moved, "own_project", [])
    program = f"{PROGRAM}\nprint(json.dumps(__import__('m{MODULES - 1}').where()))"

    job = cluster.run(sys.executable, "-c", program, env={"PYTHONPATH": str(moved)}).finish()

    counts, place = map(json.loads, job.out.splitlines())
    assert counts["compiled"] <= BEFORE_ASKING
    assert place == f"{moved}/m{MODULES - 1}.py"
    assert cluster.all_snapshots() == stored


def test_a_start_that_imports_in_bursts_uploads_it_once(cluster, packages):
    first = f"[__import__(f'm{{n}}') for n in range({MODULES - 2})]"
    program = f"{first}; __import__('time').sleep({2 * LOOK_EVERY + 2}); {PROGRAM.strip()}"

    job = cluster.run(sys.executable, "-c", program).finish()

    events = [each["event"] for each in job.report["timeline"]]
    assert events.count("published bytecode") == 1


def test_behind_a_launcher_it_is_that_of_the_python_which_runs(cluster, packages):
    del cluster.env["PYTHONPATH"]
    (script := cluster.shared / "main.py").write_text(PROGRAM)
    command = "sh", "-c", f"PYTHONPATH=$PYTHONPATH:{packages} {sys.executable} {script}"

    compiled = [cluster.run(*command).result["compiled"] for _ in range(2)]

    assert compiled == [MODULES, BEFORE_ASKING]


def test_a_copy_of_a_release_has_it(cluster, start):
    start("--tag=v1", subcommand="compile")
    start(args=["another"], subcommand="compile")
    image = cluster.shared / "image"

    copied = cluster.start([WARMSTART, "copy", cluster.store, image, "v1"]).finish()

    assert copied.out.count("copied") == 2
    strict = start("--store", image, "--error-on-compile", "--read-only")
    assert strict.result["compiled"] <= BEFORE_ASKING


@pytest.mark.parametrize(("subcommand", "left"), [("compile", 2), ("run", 0)])
def test_gc_keeps_it_for_as_long_as_a_release(cluster, start, subcommand, left):
    start(subcommand=subcommand)
    assert len(cluster.all_snapshots()) > len(cluster.snapshots())

    cluster.start([WARMSTART, "gc", "--max-size=0"]).finish()

    assert len(cluster.all_snapshots()) == left


def test_a_package_that_no_framework_requires_stays_on_the_host(cluster, start, packages):
    install(packages, "numba", ["numba/__init__.py"])

    start()

    assert cluster.all_snapshots() == []


def test_it_works_with_read_only_packages(cluster, start, packages):
    del cluster.env["PYTHONDONTWRITEBYTECODE"]
    setup = f"mount --bind -o ro {packages} {packages}"
    start(on=cluster.host(setup=setup))

    assert start(on=cluster.host(setup=setup)).result["compiled"] <= BEFORE_ASKING


def test_an_edit_is_seen_though_the_size_and_time_are_the_same(start, packages):
    start()
    file = packages / f"m{MODULES - 1}.py"
    before = file.stat()
    file.write_text(file.read_text().replace("'old'", "'new'"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert start().result["last"] == "new"


def test_installed_bytecode_costs_no_request(cluster, start, packages):
    compileall.compile_dir(packages, quiet=1)

    job = start()

    assert (job.result["compiled"], job.err, cluster.all_snapshots()) == (0, "", [])
    assert job.report["store_requests"] == start("--no-bytecode").report["store_requests"]


def test_it_can_be_turned_off(start):
    start()
    assert start("--no-bytecode").result["compiled"] == MODULES


def test_a_read_only_run_publishes_none(cluster, start):
    start("--read-only")
    assert cluster.all_snapshots() == []


def test_unsigned_bytecode_is_not_trusted(cluster, start):
    subprocess.run([WARMSTART, "keygen", cluster.shared / "key"], check=True, capture_output=True)
    start()

    job = start("--trust", cluster.shared / "key.pub")

    assert job.result["compiled"] == MODULES
    assert "it is not signed" in job.err


@pytest.mark.parametrize("has_store", [False, True])
def test_a_damaged_file_on_the_host_is_restored_or_compiled_again(cluster, start, has_store):
    start(on=(host := cluster.host()))
    for file in host.path(host.work_dir).glob("*/cache/bytecode/*"):
        file.write_bytes(file.read_bytes()[:100])

    result = start(*["--store=/dev/null/gone"] * (not has_store), on=host).result

    assert result == {"compiled": BEFORE_ASKING if has_store else MODULES, "last": "old"}


def test_pull_fetches_it_too(cluster, start):
    start(subcommand="compile")
    host = cluster.host()
    start(subcommand="pull", on=host)

    job = start("--store", cluster.shared / "empty", "--read-only", on=host)

    assert job.result["compiled"] <= BEFORE_ASKING


def test_it_is_never_named_as_the_nearest_snapshot(cluster, start):
    start()
    why = cluster.start([WARMSTART, "why", sys.executable, "other.py"]).finish(1)
    assert "nearest" not in why.out
