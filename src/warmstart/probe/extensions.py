"""`torch.utils.cpp_extension`: builds are kept by their content.

Its own cache cannot be shared (torch 2.13, 2.14): ninja trusts modification times, which mean
nothing on another host, and a killed build leaves a `lock` file that hangs the next. So each
process builds in a directory of its own, and only the product is cached, in
`<name>-<sources and flags>/<headers>/`.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from . import supervisor
from .patches import Original, wraps

_MODULE = "torch.utils.cpp_extension"
# They steer the build, and a program may set them after the key was made.
_VARIABLES = ("CXX", "CC", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH", "PYTORCH_NVCC")
_HEADERS = "headers.json"


@functools.cache
def _own_folder(pid: int) -> str:
    return tempfile.mkdtemp(prefix=f"extensions-{pid}-", dir=supervisor.scratch())


@wraps(_MODULE, "_get_build_directory")
def _build_directory(_original: Original, name: str, *_args: Any, **_kwargs: Any) -> str:
    folder = os.path.join(_own_folder(os.getpid()), name)
    os.makedirs(folder, exist_ok=True)
    return folder


@wraps(_MODULE, "_write_ninja_file_and_build_library")
def _build(original: Original, **recipe: Any) -> None:
    name, folder = recipe["name"], Path(recipe["build_directory"]).absolute()
    product = folder / (name if recipe.get("is_standalone") else f"{name}.so")
    digest = _digest(recipe, str(folder))[:16]
    builds = Path(os.environ["TORCH_EXTENSIONS_DIR"], f"{name}-{digest}")

    def find() -> Path | None:
        products = builds.glob(f"{'[0-9a-f]' * 16}/{product.name}")
        return next((each for each in products if _is_current(each.parent, folder)), None)

    if not (cached := supervisor.look_up(find)):
        builds.mkdir(parents=True, exist_ok=True)
        with open(builds / "build.lock", "w") as lock:  # the run's other processes wait for one
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (cached := find()):
                with supervisor.compiling("cpp-extension", f"extension {name} {digest[:12]}"):
                    original(**recipe)
                    _keep(product, builds)
                return
    draft = folder / f".{os.getpid()}.tmp"
    shutil.copy(cached, draft)
    draft.replace(product)


def _digest(recipe: dict[str, Any], folder: str) -> str:
    lists = [value for value in recipe.values() if isinstance(value, list)]
    files = [str(word) for words in lists for word in words if os.path.isfile(word)]
    described = [
        sorted(item for item in recipe.items() if item[0] != "verbose"),
        [_hash(Path(file)) for file in files],
        [os.environ.get(name) for name in _VARIABLES],
    ]
    return hashlib.sha256(ascii(described).replace(folder, ".").encode()).hexdigest()


def _keep(product: Path, builds: Path) -> None:
    """Cache a product, with a hash of each header that the compiler said it read."""
    folder = product.parent
    listing = subprocess.check_output(["ninja", "-t", "deps"], cwd=folder, text=True)
    read = {line.strip() for line in listing.splitlines() if line.startswith(" ")}
    headers = {path.replace(str(folder), "."): _hash(folder / path) for path in sorted(read)}
    record = json.dumps(headers)
    with tempfile.TemporaryDirectory(dir=builds, suffix=".tmp") as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        shutil.copy(product, draft)
        (draft / _HEADERS).write_text(record)
        with contextlib.suppress(OSError):  # a restore has just brought the same build
            draft.rename(builds / hashlib.sha256(record.encode()).hexdigest()[:16])


def _is_current(build: Path, folder: Path) -> bool:
    try:
        headers = json.loads((build / _HEADERS).read_text())
        return all(_hash(folder / path) == digest for path, digest in headers.items())
    except OSError:
        return False


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
