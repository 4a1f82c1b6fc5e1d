"""Hooks for compilers that need a GPU, on stand-ins that keep the names in their source."""

import os
import sys

import pytest

from cluster import WARMSTART

FLASHINFER = {
    "flashinfer/__init__.py": "",
    "flashinfer/autotuner.py": "",
    "flashinfer/jit/core.py": "",
    "flashinfer/jit/cpp_ext.py": """
import subprocess
def run_ninja(workdir, ninja_file, verbose):
    subprocess.run(["ninja", "-C", workdir, "-f", ninja_file], check=True, capture_output=True)
    print("compiled")
""",
    "use.py": """
import os, pathlib
from flashinfer.jit.cpp_ext import run_ninja
folder = pathlib.Path(os.environ["FLASHINFER_WORKSPACE_BASE"], os.environ["KERNEL"])
if not folder.exists():
    folder.mkdir(parents=True)
    (folder / "generated").mkdir()
    (folder / "generated/a.c").write_text("int a;")
    (folder / "build.ninja").write_text(
        "rule cc\\n command = gcc -MMD -MF $out.d -c $in -o $out\\n"
        " depfile = $out.d\\n deps = gcc\\nbuild a.o: cc generated/a.c\\n"
    )
run_ninja(folder, folder / "build.ninja", False)
""",
}
TILELANG = {
    "tilelang/__init__.py": "",
    "tilelang/cache/kernel_cache.py": """
class KernelCache:
    def _load_kernel_from_disk(self, path):
        return path if path.exists() else None
""",
    "tilelang/jit/kernel.py": """
class JITKernel:
    def _compile_and_create_adapter(self, tilelang_func, path):
        path.parent.mkdir(exist_ok=True), path.touch(), print("compiled")
""",
    "use.py": """
import os, pathlib, types
from tilelang.cache.kernel_cache import KernelCache
from tilelang.jit.kernel import JITKernel
path = pathlib.Path(os.environ["TILELANG_CACHE_DIR"], os.environ["KERNEL"])
function = types.SimpleNamespace(attrs={"global_symbol": path.name})
if not KernelCache()._load_kernel_from_disk(path):
    JITKernel()._compile_and_create_adapter(function, path)
""",
}
CUTEDSL = {
    "cutlass/__init__.py": "",
    "cutlass/base_dsl/compiler.py": """
class Compiler:
    def compile(self, path):
        path.parent.mkdir(exist_ok=True), path.touch(), print("compiled")
""",
    "cutlass/base_dsl/dsl.py": """
from .compiler import Compiler
class BaseDSL:
    def compile_and_cache(self, path, function_name):
        path.exists() or Compiler().compile(path)
""",
    "use.py": """
import os, pathlib
from cutlass.base_dsl.dsl import BaseDSL
path = pathlib.Path(os.environ["CUTE_DSL_CACHE_DIR"], os.environ["KERNEL"])
BaseDSL().compile_and_cache(path, path.name)
""",
}


@pytest.mark.parametrize(
    ("files", "named"),
    [(FLASHINFER, "flashinfer module"), (TILELANG, "tilelang kernel"), (CUTEDSL, "cutedsl kernel")],
    ids=["flashinfer", "tilelang", "cutedsl"],
)
def test_warm_passes_and_cold_is_refused(cluster, site, files, named):
    site(files)
    command = sys.executable, "-m", "use"

    built = cluster.start([WARMSTART, "compile", *command], env={"KERNEL": "old"}).finish()
    warm = cluster.run("--error-on-compile", *command, env={"KERNEL": "old"}).finish()
    cold = cluster.run("--error-on-compile", *command, env={"KERNEL": "new"}).finish(123)

    assert (built.out, warm.out, cold.out) == ("compiled\n", "", "")
    assert f"refused to compile {named} new" in cold.err


@pytest.mark.needs("gcc", "ninja")
def test_flashinfer_builds_again_for_a_header_that_is_older_than_the_build(cluster, site):
    header = cluster.shared / "size.h"
    site(FLASHINFER | {"use.py": FLASHINFER["use.py"].replace("gcc -", f"gcc -include {header} -")})

    def run(size):
        header.write_text(f"#define SIZE {size}")
        os.utime(header, (1e9, 1e9))
        return cluster.run(sys.executable, "-m", "use", env={"KERNEL": "a"}).finish().out

    assert [run(1), run(1), run(2)] == ["compiled\n", "", "compiled\n"]


@pytest.mark.needs("gcc", "ninja")
def test_a_flashinfer_build_whose_commands_name_the_workspace_is_borrowed(cluster, site):
    use = FLASHINFER["use.py"].replace('"rule cc', 'f"rule cc').replace("gcc -", "gcc -I{folder} -")
    wait = "from _warmstart_probe import supervisor; supervisor.await_restore()"
    site(FLASHINFER | {"use.py": f"{wait}\n{use}"})

    def run(*options):
        job = cluster.run(*options, sys.executable, "-m", "use", env={"KERNEL": "a"})
        return job.finish().out

    assert [run(), run(f"--work-dir={cluster.shared}/local/other")] == ["compiled\n", ""]
