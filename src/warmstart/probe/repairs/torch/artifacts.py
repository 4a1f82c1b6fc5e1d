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

from ... import supervisor
from ...caches import in_workspace
from ...hooks import Call, Kind, hook

_MODULE = "torch._inductor.standalone_compile"
_SAVE = "CompiledArtifact.save(self, path, format) -> None"
_LOAD = "CompiledArtifact.load(path, format) -> CompiledArtifact"


@hook(Kind.REPAIR, _MODULE, f"Cache{_SAVE}", _SAVE, since="2.8", replaces=True)
def _save(call: Call, self: Any, path: str, format: str) -> Any:
    with supervisor.writing():
        if format != "unpacked" or not in_workspace(path) or not self._artifacts:
            return call()
        path = os.path.abspath(path)
        folder = os.path.dirname(path)
        # By content, because a load builds its kernels into the directory, and they should last.
        version = f"{path}.{hashlib.sha256(self._artifacts[0]).hexdigest()[:16]}"
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, suffix=".tmp") as scratch:
            if not os.path.isdir(version):
                call(path=f"{scratch}/draft")
                try:
                    os.rename(f"{scratch}/draft", version)
                except OSError:
                    if not os.path.isdir(version):  # or else another process saved the same
                        raise
            if os.path.isdir(path) and not os.path.islink(path):  # the program made it itself
                os.rename(path, f"{scratch}/old")
            os.symlink(os.path.basename(version), f"{scratch}/link")
            os.replace(f"{scratch}/link", path)
    return None


@hook(Kind.REPAIR, _MODULE, f"Cache{_LOAD}", _LOAD, since="2.8")
def _load(call: Call, path: str) -> Any:
    with supervisor.gate():
        return call(path=os.path.realpath(path))  # one version, start to end
