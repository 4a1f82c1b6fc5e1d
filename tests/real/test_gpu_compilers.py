"""The real GPU compilers, on the stand-in GPU: see `workloads/gpu_compilers.py`."""

import os

import pytest

import null_gpu
from cluster import ROOT, WARMSTART, WORKLOADS

STRICT, NEW = "--error-on-compile", {"SIZE": "256"}


@pytest.fixture
def start(cluster, framework):
    python = framework("gpu") / "python"
    cluster.env |= null_gpu.variables() | {"HOME": str(cluster.shared / "local/cache")}

    def start(compiler, *options, subcommand="run", args=(), **more):
        prefix = [WARMSTART, subcommand, *options] if subcommand else []
        command = python, WORKLOADS / "gpu_compilers.py", compiler
        return cluster.start([*prefix, *command, *args], **more)

    return start


@pytest.mark.parametrize(
    ("compiler", "named"),
    [
        pytest.param("inductor", "inductor graph", marks=pytest.mark.long),
        pytest.param("pool", "triton kernel fill", marks=pytest.mark.long),
        ("flashinfer", "flashinfer module fill_256"),
        ("deep_gemm", "deep-gemm kernel transpose_fp32"),
        ("cute_compile", "cutedsl kernel launch_"),
        pytest.param("tilelang", "tilelang kernel fill", marks=pytest.mark.long),
        pytest.param("cutedsl", "cutedsl kernel", marks=pytest.mark.long),
        pytest.param("flashinfer_cutedsl", "cutedsl kernel", marks=pytest.mark.long),
        pytest.param("humming", "humming kernel", marks=pytest.mark.long),
        pytest.param("minfer", "minfer module fill", marks=pytest.mark.long),
    ],
)
def test_one_compiles_and_all_others_start_warm(cluster, start, compiler, named):
    def run(*options, **more):
        return start(compiler, *options, **more)

    host = cluster.host()
    herd = [run(on=host), run(on=host)]
    warm, cold = sorted((job.result for job in herd), key=lambda counts: counts["compiled"])
    assert not any(warm.values())
    assert all(cold.values())

    assert run(subcommand="compile").result == warm
    assert run(STRICT).result == warm
    assert f"refused to compile {named}" in run(STRICT, env=NEW).finish(123).err
    if compiler == "minfer":  # like all of vLLM's caches, it serves only the same command
        return
    borrower = run(f"--work-dir={cluster.shared}/local/other", args=["--lr=2"])
    assert borrower.result == warm
    assert borrower.report["borrowed"]


@pytest.mark.long
def test_tilelang_builds_again_for_another_callback(start):
    counts = [start("tilelang", env={"REMARK": each}).result["compiled"] for each in "aba"]

    assert counts == [1, 1, 0]


def test_a_strict_run_stops_before_deep_gemm_starts_nvcc(cluster, start):
    start("deep_gemm", subcommand="compile").finish()
    host = cluster.host()

    start("deep_gemm", STRICT, env=NEW, on=host).finish(123)

    [log] = host.path(host.local / "tmp").glob("tmp*")  # the workload's, of each nvcc and ptxas
    assert "--version" in log.read_text()
    assert "kernel.cu" not in log.read_text()


def test_cute_compile_gives_the_same_code_from_what_was_kept(cluster, start):
    def export(name, **options):
        job = start("cute_compile", env={"EXPORT": str(file := cluster.shared / name)}, **options)
        return job.result["compiled"], file.read_bytes()

    _, of_stock = export("stock.o", subcommand=None)

    assert [export("cold.o"), export("warm.o")] == [(1, of_stock), (0, of_stock)]


@pytest.mark.parametrize(
    ("compiler", "named", "env"),
    [
        ("cute_compile", "cutedsl kernel launch_", {"CUTE_DSL_DISABLE_FILE_CACHING": "1"}),
        pytest.param("flashinfer_tuning", "autotuning trial Runner", {}, marks=pytest.mark.long),
    ],
)
def test_a_proof_allows_exactly_what_every_start_redoes(cluster, start, compiler, named, env):
    cluster.env |= env
    proof = start(compiler, subcommand="compile").finish()
    assert f"to redo {named}, since" in proof.err

    for args in ([], ["--lr=2"]):
        strict = start(compiler, STRICT, args=args)
        assert strict.result == {"compiled": 1}
        assert [*strict.report["redone"]] == [named]
    assert f"refused to compile {named}" in start(compiler, STRICT, env=NEW).finish(123).err


@pytest.mark.long
def test_a_caller_with_a_cache_of_its_own_fills_it_from_a_lenders_module(start):
    start("cute_compile", subcommand="compile").finish()

    assert start("flashinfer_cutedsl", subcommand="compile").result == {"compiled": 0}


@pytest.mark.long
def test_one_toolkit_by_another_name(cluster, start):
    for name in ("cuda", "cuda-13"):
        (cluster.shared / name).symlink_to(cluster.env["CUDA_HOME"])
    start("flashinfer", env={"CUDA_HOME": str(cluster.shared / "cuda")}).finish()
    (cluster.shared / "cuda").unlink()

    job = start("flashinfer", STRICT, env={"CUDA_HOME": str(cluster.shared / "cuda-13")})

    assert job.result == {"compiled": 0}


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
    header, cluster.env["WRAP_NVCC"] = cluster.shared / "size.h", "1"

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
    package = f"__version__ = '0.7.6.post1'\ndef get_cubin_dir(): return {packaged!r}"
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


@pytest.mark.long
def test_the_check_for_gpu_machines_passes_on_the_stand_in(cluster, framework):
    argv = [framework("gpu") / "python", ROOT / "lab/gpu", "--stand-in"]
    job = cluster.start(argv, env=null_gpu.variables())

    rows = {line.split(" | ")[0]: line for line in job.finish().out.splitlines()}
    assert rows["| Strict, fresh host"].count("0 / 0 / 0") == 2
    assert "0 / 4 / 1" in rows["| warmstart, 3 cold at once"]
    assert "Triton kernel: after `--for`, 0 of 4 kernels" in job.out
