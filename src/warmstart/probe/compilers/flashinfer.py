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
from ..records import NVCC, Cache, Compiler
from ..sources.files import file_digest

_BUILDS = Cache("FLASHINFER_WORKSPACE_BASE", "cache/flashinfer")
_DOWNLOADS = Cache(
    "FLASHINFER_CUBIN_DIR", "cache/flashinfer-cubins", is_hooked=False, stops_strict_run=False
)
COMPILER = Compiler(
    caches=(_BUILDS, _DOWNLOADS),
    factors=("FLASHINFER_.*",),
    needs=("package:(?:flashinfer.*|torch|apache-tvm-ffi)", *NVCC),
    uses=("cuda",),
    excluded=(".ninja_lock",),
    incidental=("flashinfer*/generated/*", "flashinfer*/build.ninja"),
    too_late=lambda: "flashinfer",
)
_INPUTS, _COMMANDS = "warmstart-inputs.json", "warmstart-commands.txt"


@hook(
    Kind.COMPILE,
    "flashinfer.jit.cpp_ext",
    "run_ninja(workdir, ninja_file, verbose, max_jobs) -> None",
    replaces=True,
)
def _build(call: Call, workdir: Path, ninja_file: Path) -> Any:
    """FlashInfer calls this on a hit too, and leaves it to ninja to do nothing.

    ninja goes by modification times, which mean nothing on another host, and by a hash of commands
    that name the workspace. So a build has a record of its commands, and of the content of the
    files that it read and made.
    """
    caches.check_place("flashinfer", str(workdir), _BUILDS)
    record, commands = workdir / _INPUTS, workdir / _COMMANDS

    def ninja(*words: str) -> str:
        command = ["ninja", "-C", str(workdir), "-f", os.path.abspath(ninja_file), *words]
        return os.fsdecode(subprocess.run(command, capture_output=True).stdout)

    def is_fresh() -> bool:
        with contextlib.suppress(OSError, ValueError):
            read = json.loads(record.read_text())
            return all(file_digest(workdir / path) == digest for path, digest in read.items())
        return False

    def is_built() -> bool:
        if commands.exists():
            return commands.read_bytes() == os.fsencode(ninja("-t", "commands")) and is_fresh()
        return "no work to do" in ninja("-n") and (not caches.uses_digests() or is_fresh())

    if supervisor.look_up(is_built, at=workdir):
        return None
    with supervisor.compiling("flashinfer", f"module {workdir.name}"):
        if not is_fresh():
            ninja("-t", "clean")
        result = call()
        read = {line.strip() for line in ninja("-t", "deps").splitlines() if line.startswith(" ")}
        made = [line.rpartition(":")[0] for line in ninja("-t", "targets").splitlines()]
        read |= {path for path in made if (workdir / path).is_file()}
        commands.write_bytes(os.fsencode(ninja("-t", "commands")))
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
