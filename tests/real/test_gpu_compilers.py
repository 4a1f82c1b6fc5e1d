"""The real GPU compilers, with a stand-in for the device: see `workloads/gpu_compilers.py`."""

import os

import pytest

from cluster import ROOT, WARMSTART, WORKLOADS

STRICT, NEW = "--error-on-compile", {"SIZE": "256"}


@pytest.fixture
def start(cluster, framework):
    def start(compiler, *options, subcommand="run", args=(), environment="gpu", **more):
        cluster.env["PATH"] = f"{framework('newest')}:{os.environ['PATH']}"  # for ninja
        command = framework(environment) / "python", WORKLOADS / "gpu_compilers.py", compiler
        prefix = [WARMSTART, subcommand, *options] if subcommand else []
        return cluster.start([*prefix, *command, *args], **more)

    return start


@pytest.mark.parametrize(
    ("compiler", "environment", "named"),
    [
        ("norm", "vllm", "triton kernel"),
        ("pool", "newest", "triton kernel fill"),
        ("flashinfer", "gpu", "flashinfer module fill_256"),
        ("cutedsl", "gpu", "cutedsl kernel"),
        ("tilelang", "gpu", "tilelang kernel fill"),
        pytest.param("inductor", "newest", "triton kernel", marks=pytest.mark.long),
        pytest.param("inductor", "old-vllm", "triton kernel", marks=pytest.mark.long),
        pytest.param("flashinfer_cutedsl", "gpu", "cutedsl kernel", marks=pytest.mark.long),
    ],
)
def test_one_compiles_and_all_others_start_warm(cluster, start, compiler, environment, named):
    def run(*options, **more):
        return start(compiler, *options, environment=environment, **more)

    host = cluster.host()
    herd = [run(on=host), run(on=host)]
    warm, cold = sorted((job.result for job in herd), key=lambda counts: counts["compiled"])
    assert not any(warm.values())
    assert all(cold.values())

    assert run(subcommand="compile").result == warm
    assert run(STRICT).result == warm
    assert f"refused to compile {named}" in run(STRICT, env=NEW).finish(123).err
    borrower = run(f"--work-dir={cluster.shared}/local/other", args=["--lr=2"])
    assert borrower.result == warm
    assert borrower.report["borrowed"]


@pytest.mark.long
def test_stock_inductor_times_that_norm_at_every_start(cluster, start):
    host = cluster.host()
    options = {"subcommand": None, "environment": "vllm", "on": host}
    cluster.env["TRITON_CACHE_DIR"] = str(host.local / "cache")

    assert start("norm", **options).result == {"compiled": 2, "searches": 1}
    assert start("norm", **options).result == {"compiled": 0, "searches": 1}


@pytest.mark.parametrize(
    ("compiler", "named"),
    [
        ("cute_compile", "cutedsl kernel cutlass_launch_"),
        pytest.param("flashinfer_tuning", "autotuning trial Runner", marks=pytest.mark.long),
    ],
)
def test_a_proof_allows_exactly_what_every_start_redoes(start, compiler, named):
    proof = start(compiler, subcommand="compile").finish()
    assert f"no compiler caches {named}, so every start takes" in proof.err

    for args in ([], ["--lr=2"]):
        strict = start(compiler, STRICT, args=args)
        assert strict.result == {"compiled": 1}
        assert [*strict.report["redone"]] == [named]
    assert f"refused to compile {named}" in start(compiler, STRICT, env=NEW).finish(123).err


@pytest.mark.long
def test_work_that_a_lender_redoes_is_kept_by_a_caller_that_caches_it(start):
    start("cute_compile", subcommand="compile").finish()

    assert start("flashinfer_cutedsl", subcommand="compile").result == {"compiled": 0}


def test_a_replica_never_waits_with_a_lock_that_the_builder_needs(cluster, start):
    host, ready = cluster.host(), "--ready=http://127.0.0.1:9/"  # as a server, it keeps its lease
    cluster.env["MEETING"] = str(cluster.shared)

    jobs = [
        start("flashinfer_in_turns", ready, on=host, env={"ROLE": role})
        for role in ("builder", "follower")
    ]

    assert [job.result["compiled"] for job in jobs] == [1, 1]
    assert jobs[1].report["waited_seconds"] < 30


@pytest.mark.long
def test_flashinfer_builds_again_for_an_edited_header_whatever_its_time(cluster, start):
    header = cluster.shared / "size.h"

    def run(size, **env):
        header.write_text(f"#define OTHER {size}")
        os.utime(header, (1e9, 1e9))
        return start("flashinfer", env={"HEADER": str(header), **env}).result["compiled"]

    assert [run(1), run(1), run(2)] == [1, 0, 1]
    saved_meanwhile = {"AFTER_NVCC": f"printf '#define OTHER 4' >{header}"}
    assert [run(3, **saved_meanwhile), run(4)] == [1, 1]


@pytest.mark.long
def test_flashinfer_modules_that_are_built_together(cluster, start):
    herd = [start("flashinfer_together", "--key=herd=yes") for _ in range(2)]
    assert sorted(job.result["compiled"] > 0 for job in herd) == [False, True]

    cluster.env["ONE_FIRST"] = "1"
    stock = {"FLASHINFER_WORKSPACE_BASE": str(cluster.shared / "local/cache")}
    in_stock = start("flashinfer_together", subcommand=None, env=stock).result["compiled"]

    assert start("flashinfer_together").result["compiled"] <= in_stock
    assert start("flashinfer_together", STRICT).result == {"compiled": 0}


@pytest.fixture
def cubins(cluster):
    """Makes a folder that holds one, where there is no way to download it."""

    def make(path):
        (folder := cluster.shared / path).joinpath("a").mkdir(parents=True)
        (folder / "a/b.cubin").write_text("cubin")
        return str(folder)

    cluster.env |= {"FLASHINFER_NO_DOWNLOAD": "1", "HOME": str(cluster.shared / "home")}
    return make


def test_flashinfer_looks_in_its_package_and_in_the_users_folder(cluster, start, site, cubins):
    own, packaged = cubins("own"), cubins("site/flashinfer_cubin/cubins")
    package = f"__version__ = '0.7.8'\ndef get_cubin_dir(): return {packaged!r}"
    site({"flashinfer_cubin/__init__.py": package})

    for folder, env in ((packaged, {}), (own, {"FLASHINFER_CUBIN_DIR": own})):
        job = start("flashinfer_cubins", env=env)
        assert job.result == {"folder": folder, "found": "cubin"}
        assert "in place of" not in job.err


@pytest.mark.parametrize("base", ["home", pytest.param("base", marks=pytest.mark.long)])
def test_cubins_that_were_downloaded_beforehand_go_into_the_snapshot(cluster, start, cubins, base):
    cubins(f"{base}/.cache/flashinfer/cubins")
    env = {"FLASHINFER_WORKSPACE_BASE": str(cluster.shared / base)} if base == "base" else {}

    assert start("flashinfer_cubins", env=env).result["found"] == "cubin"
    (cluster.shared / base).rename(cluster.shared / "gone")
    assert start("flashinfer_cubins", STRICT).result["found"] == "cubin"


@pytest.mark.long
def test_a_snapshot_has_the_cubins_that_a_package_or_a_folder_does_not(
    cluster, start, site, cubins
):
    site({"flashinfer_cubin/__init__.py": "__version__ = '0.1'"})  # which FlashInfer ignores
    cubins("home/.cache/flashinfer/cubins")
    start("flashinfer_cubins", subcommand="compile").finish()

    (cluster.shared / "home").rename(cluster.shared / "gone")
    own = {"FLASHINFER_CUBIN_DIR": str(cluster.shared / "own")}
    assert start("flashinfer_cubins", env=own).result["found"] == "cubin"


def test_the_check_for_gpu_machines_passes_on_the_cpu(cluster, framework):
    job = cluster.start([framework("vllm") / "python", ROOT / "lab/gpu", "--device", "cpu"])

    rows = {line.split(" | ")[0]: line for line in job.finish().out.splitlines()}
    assert rows["| Strict, fresh host"].count("0 / 0 / 0") == 2
    assert "0 / 4 / 1" in rows["| warmstart, 3 cold at once"]
