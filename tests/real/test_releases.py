"""The hooks against the source of other releases, and one of those run for real."""

import shutil

import pytest

import releases
from cluster import WARMSTART
from serving import LOADED, Server
from warmstart.probe.versions import CHECKED, as_numbers

# The others' wheels come to 20 GB.
SMALL = ("jax", "numba")


@pytest.mark.parametrize(
    "package", [pytest.param(p, marks=() if p in SMALL else pytest.mark.long) for p in CHECKED]
)
def test_every_hook_fits_every_release(package):
    listed = [each for each in releases.releases() if each.package == package]

    assert {str(each): found for each in listed if (found := [*releases.faults(each)])} == {}


@pytest.mark.parametrize("package", CHECKED)
def test_doctor_goes_by_the_releases_that_are_listed(package):
    listed = [each.version for each in releases.releases() if each.package == package]
    first, last = as_numbers(CHECKED[package].first), as_numbers(CHECKED[package].last)

    assert all(map(CHECKED[package].covers, listed))
    assert as_numbers(listed[0])[: len(first)] == first
    assert as_numbers(listed[-1])[: len(last)] == last


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("def _cache_read(", "def _read(", "it is not there"),
        (
            "def _cache_read(",
            "def _cache_read(more, ",
            "a new parameter, more",
        ),
        (
            "module_name: str, cache_key: str",
            "module_name: str, key: str",
            "no parameter cache_key",
        ),
    ],
)
def test_a_change_in_the_source_is_found(tmp_path, monkeypatch, old, new, fault):
    release = releases.Release("jax", "jax", "0.10.2")
    shutil.copytree(release.source() / "jax", tmp_path / "jax")
    (file := tmp_path / "jax/_src/compiler.py").write_text(file.read_text().replace(old, new))
    monkeypatch.setattr(releases.Release, "source", lambda _: tmp_path)

    [found] = releases.faults(release)

    assert found.startswith("gate jax._src.compiler._cache_read")
    assert found.endswith(fault)


@pytest.mark.long
def test_an_old_vllm_is_proven_and_starts_strictly_with_an_api_key(cluster, framework):
    framework("old-vllm")

    def serve(*words, key):
        env = {"VLLM_API_KEY": key}
        return Server(cluster, [WARMSTART, *words], env=env, vllm="old-vllm")

    built = serve("compile", key="the-key-of-the-builder").job.finish(timeout=1700)
    server = serve("run", "--error-on-compile", "--offline", key="the-key-of-a-replica")

    assert built.report["outcome"] == "proven"
    assert (built.report["warnings"], built.report["redone"]) == ([], {})
    assert "Paris" in server.complete()
    assert LOADED in server.log
    assert server.job.stop() == 0
    assert server.job.report["compiles"] == []
