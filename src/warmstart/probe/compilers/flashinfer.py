"""FlashInfer. Written from the source of 0.7.8, and not run on a GPU."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from .. import caches, supervisor
from ..hooks import Call, Kind, hook
from ..records import Cache, Compiler
from ..sources.files import file_digest

_BUILDS = Cache("FLASHINFER_WORKSPACE_BASE", "cache/flashinfer")
_DOWNLOADS = Cache(
    "FLASHINFER_CUBIN_DIR", "cache/flashinfer-cubins", is_hooked=False, stops_strict_run=False
)
COMPILER = Compiler(
    caches=(_BUILDS, _DOWNLOADS),
    factors=("FLASHINFER_.*",),
    excluded=(".ninja_lock",),
    incidental=("flashinfer*/generated/*", "flashinfer*/build.ninja"),
    too_late=lambda: "flashinfer",
)
_INPUTS = "warmstart-inputs.json"


@hook(
    Kind.COMPILE,
    "flashinfer.jit.cpp_ext",
    "run_ninja(workdir, ninja_file, verbose, max_jobs) -> None",
    replaces=True,
)
def _build(call: Call, workdir: Path, ninja_file: Path) -> Any:
    """FlashInfer calls this on a hit too, and leaves it to ninja to do nothing.

    ninja compares modification times, and another host's build may be newer than an edit here. So
    a build also has a record of the content of the files that it read.
    """
    caches.check_place("flashinfer", str(workdir), _BUILDS)
    record = workdir / _INPUTS

    def ninja(*words: str) -> str:
        command = ["ninja", "-C", str(workdir), "-f", os.path.abspath(ninja_file), *words]
        return os.fsdecode(subprocess.run(command, capture_output=True).stdout)

    def is_fresh() -> bool:
        with contextlib.suppress(OSError, ValueError):
            read = json.loads(record.read_text())
            return all(file_digest(workdir / path) == digest for path, digest in read.items())
        return False

    def is_built() -> bool:
        return "no work to do" in ninja("-n") and (not caches.uses_digests() or is_fresh())

    if supervisor.look_up(is_built):
        return None
    with supervisor.compiling("flashinfer", f"module {workdir.name}"):
        if not is_fresh():
            ninja("-t", "clean")
        result = call()
        read = {line.strip() for line in ninja("-t", "deps").splitlines() if line.startswith(" ")}
        record.write_text(json.dumps({path: file_digest(workdir / path) for path in sorted(read)}))
        return result


@hook(Kind.GATE, "flashinfer.jit.core", "JitSpec.build_and_load(self)")
def _gate(call: Call) -> Any:
    with supervisor.gate():
        return call()


@hook(
    Kind.COMPILE,
    "flashinfer.autotuner",
    """AutoTuner._profile_single_kernel(
        self, runner, inputs, tactic, tuning_config, input_tensor_batches
    ) -> float""",
)
def _benchmark(call: Call, runner: Any) -> Any:
    with supervisor.compiling("autotuning", f"trial {type(runner).__name__}"):
        return call()
