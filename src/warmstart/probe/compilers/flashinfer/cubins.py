"""The kernels that FlashInfer downloads. Snapshots hold them, unless a package or the user does."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from ... import caches, supervisor
from ...hooks import Call, Kind, hook
from ...records import Cache
from . import builds

CACHE = Cache(
    "FLASHINFER_CUBIN_DIR",
    "cache/flashinfer-cubins",
    is_hooked=False,
    stops_strict_run=False,
    installed_as="flashinfer_cubin",
)


@hook(Kind.REPAIR, "flashinfer.jit.cubin_loader", "load_cubin(cubin_path, sha256) -> bytes | None")
def _find_elsewhere(call: Call, cubin_path: str) -> Any:
    """What was downloaded beforehand is where stock would look. It is copied, so that the snapshot
    is whole. And a snapshot may have what the user's own folder lacks.
    """
    folder = sys.modules["flashinfer.jit.env"].FLASHINFER_CUBIN_DIR
    if not (caches.has_workspace() and Path(cubin_path).is_relative_to(folder)):
        return call()
    supervisor.await_restore()
    if (found := call()) or os.path.exists(cubin_path):
        return found
    name = Path(cubin_path).relative_to(folder)
    if not caches.in_workspace(cubin_path):
        return call(cubin_path=str(caches.folder(CACHE) / name))
    stock = Path(caches.as_in_stock(builds.CACHE, "~"), ".cache/flashinfer/cubins", name)
    if found := call(cubin_path=str(stock)):
        Path(cubin_path).parent.mkdir(parents=True, exist_ok=True)
        (draft := Path(f"{cubin_path}.{os.urandom(4).hex()}.tmp")).write_bytes(found)
        draft.replace(cubin_path)
    return found
