"""The native compilers that frameworks call."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from warmstart.identity.key import Factors, file_fingerprint
from warmstart.identity.programs import find, script_head

# `--version` takes milliseconds; this is for a compiler on a hung mount.
_PATIENCE = 10


def toolchain_factors(environ: Mapping[str, str]) -> Factors:
    cuda = environ.get("CUDA_HOME") or environ.get("CUDA_PATH")
    compilers = {
        "c++": environ.get("CXX") or "g++",
        "cc": environ.get("CC") or "gcc",
        "nvcc": f"{cuda}/bin/nvcc" if cuda else "nvcc",
    }
    found = {
        f"compiler:{name}": _describe(command.split(), environ)
        for name, command in compilers.items()
    }
    return {name: value for name, value in found.items() if value} | {"libc": _libc()}


def _describe(command: list[str], environ: Mapping[str, str]) -> str | None:
    if not command or not (program := find(command[0], environ)):
        return None
    try:
        output = subprocess.run(
            [program, *command[1:], "--version"],
            env={**environ, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        output = ""
    lines = output.splitlines() or ["unknown"]
    version = next(
        (line for line in lines if ", release " in line), lines[0]
    )  # nvcc's is not first
    # A wrapper can change the flags and still print the same version.
    return f"{version} via {file_fingerprint(Path(program))}" if script_head(program) else version


def _libc() -> str:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION") or "unknown"
    except (OSError, ValueError):
        return "not glibc"
