"""FlashInfer. Written from the source of 0.7.8, and not run on a GPU."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import Any

from . import supervisor
from .patches import Original, wraps


@wraps("flashinfer.jit.cpp_ext", "run_ninja")
def _build(original: Original, workdir: Path, ninja_file: Path, *args: Any, **kwargs: Any) -> Any:
    """FlashInfer calls this on a hit too, and leaves it to ninja to do nothing."""

    def is_built() -> bool:
        dry_run = ["ninja", "-n", "-C", str(workdir), "-f", os.path.abspath(ninja_file)]
        return b"no work to do" in subprocess.run(dry_run, capture_output=True).stdout

    if supervisor.look_up(is_built):
        return None
    with supervisor.compiling("flashinfer", f"module {workdir.name}"):
        return original(workdir, ninja_file, *args, **kwargs)


@wraps("flashinfer.jit.core", "JitSpec.build_and_load")
def _gate(original: Original, *args: Any, **kwargs: Any) -> Any:
    with supervisor.gate():
        return original(*args, **kwargs)


@wraps("flashinfer.autotuner", "AutoTuner._profile_single_kernel")
def _benchmark(original: Original, tuner: Any, runner: Any, *args: Any, **kwargs: Any) -> Any:
    with supervisor.compiling("autotuning", f"trial {type(runner).__name__}"):
        return original(tuner, runner, *args, **kwargs)
