"""The package works away from the checkout."""

import subprocess
import sys
import venv

import pytest

from cluster import ROOT, WORKLOADS


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs(cluster, source):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    requirement = f"git+file://{ROOT}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", cluster.shared, ROOT], check=True)
        [requirement] = cluster.shared.glob("*.whl")
    venv.create(cluster.shared / "venv", symlinks=True)
    installed = cluster.shared / "venv/bin"
    install = ["--python", installed / "python", "install", "--no-compile", requirement]
    subprocess.run([*pip, *install], check=True)

    # The command's interpreter is one that has no warmstart.
    argv = [installed / "warmstart", "run", sys._base_executable, WORKLOADS / "toy.py"]
    compiled = [cluster.start(argv, cwd="/").result["compiled"] for _ in range(2)]

    assert compiled == [["main"], []]
