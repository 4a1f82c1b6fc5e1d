"""The native compilers that frameworks call."""

import os
from collections.abc import Mapping
from pathlib import Path

from warmstart.identity.key import Factors, file_fingerprint
from warmstart.identity.programs import find, script_head
from warmstart.identity.queries import Query


def toolchain_factors(environ: Mapping[str, str]) -> Factors:
    cuda = environ.get("CUDA_HOME") or environ.get("CUDA_PATH")
    compilers = {
        "c++": (environ.get("CXX") or "g++").split(),
        "cc": (environ.get("CC") or "gcc").split(),
        "nvcc": [f"{cuda}/bin/nvcc" if cuda else "nvcc"],
    }
    asked = [
        (name, program, Query([program, *words[1:], "--version"], {**environ, "LC_ALL": "C"}))
        for name, words in compilers.items()
        if words and (program := find(words[0], environ))
    ]
    found = {f"compiler:{name}": _describe(program, query) for name, program, query in asked}
    return found | {"libc": _libc()}


def _describe(program: str, query: Query) -> str:
    lines = query.lines() or ["unknown"]
    version = next((each for each in lines if ", release " in each), lines[0])  # as nvcc has it
    # A wrapper can change the flags and still print the same version.
    return f"{version} via {file_fingerprint(Path(program))}" if script_head(program) else version


def _libc() -> str:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION") or "unknown"
    except (OSError, ValueError):
        return "not glibc"
