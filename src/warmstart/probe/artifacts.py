"""Makes Inductor's directory-form artifacts safe to save and load from several processes.

`CompiledArtifact.save(format="unpacked")` (torch 2.13, 2.14) deletes the directory that others
are writing or reading. Here each version is a directory named by its content, and the artifact's
path is a link to one of them. Paths outside the workspace are the program's own, and stay plain.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
from typing import Any

from . import supervisor
from .caches import in_workspace
from .patches import Original, wraps

_MODULE = "torch._inductor.standalone_compile"


@wraps(_MODULE, "CacheCompiledArtifact.save", "CompiledArtifact.save")
def _save(original: Original, artifact: Any, *, path: str, **options: Any) -> None:
    with supervisor.writing():
        if options.get("format") != "unpacked" or not in_workspace(path) or not artifact._artifacts:
            original(artifact, path=path, **options)
            return
        path = os.path.abspath(path)
        folder = os.path.dirname(path)
        # By content, because a load builds its kernels into the directory, and they should last.
        version = f"{path}.{hashlib.sha256(artifact._artifacts[0]).hexdigest()[:16]}"
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, suffix=".tmp") as scratch:
            if not os.path.isdir(version):
                original(artifact, path=f"{scratch}/draft", **options)
                try:
                    os.rename(f"{scratch}/draft", version)
                except OSError:
                    if not os.path.isdir(version):  # or else another process saved the same
                        raise
            if os.path.isdir(path) and not os.path.islink(path):  # the program made it itself
                os.rename(path, f"{scratch}/old")
            os.symlink(os.path.basename(version), f"{scratch}/link")
            os.replace(f"{scratch}/link", path)


@wraps(_MODULE, "CacheCompiledArtifact.load", "CompiledArtifact.load")
def _load(original: Original, *, path: str, **options: Any) -> Any:
    with supervisor.gate():
        return original(path=os.path.realpath(path), **options)  # one version, start to end
