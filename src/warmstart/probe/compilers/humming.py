"""Humming. Written from its source, and not run. It writes to its cache only when it compiles."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..hooks import Call, Kind, hook
from ..records import CPU, NVCC, Cache, Compiler
from ..sources.files import file_digest

COMPILER = Compiler(
    caches=(
        Cache("HUMMING_CACHE_DIR", "cache/humming", is_hooked=False),
        Cache("HUMMING_TMP_DIR", "local/humming"),
    ),
    factors=("HUMMING_.*",),
    needs=("package:(?:humming.*|torch)", *NVCC, *CPU),
    uses=("cuda",),
)


@hook(Kind.REPAIR, "humming.jit.compiler", "Compiler.cuh_last_update_time()", replaces=True)
def _stamp_by_content(call: Call) -> Any:
    """Humming 0.1.18 keys a kernel by its headers' modification times, which hosts do not share."""
    return json.dumps([file_digest(Path(header)) for header in json.loads(call())])
