"""What SGLang keeps in its cache's folder, though it is part of the installation."""

from __future__ import annotations

import os
import sys
from typing import Any

from .. import caches
from ..compilers.sglang import COMPILER
from ..hooks import Call, Kind, hook

_ATTENTION = "sglang.kernels.ops.attention.flash_attention_v3"


@hook(Kind.REPAIR, _ATTENTION, "_load_fa3_kernels()", since="0.5.17")
def _find_lock_file(call: Call) -> Any:
    """`_load_fa3_kernels` (0.5.17 to 1.0.1) reads which FlashAttention is installed from a file
    under SGLANG_CACHE_DIR, which we have moved. Without it, it would take another from the hub.
    """
    module: Any = sys.modules[_ATTENTION]
    installed = f"{caches.as_in_stock(COMPILER.caches[0], '~/.cache/sglang')}/kernels.lock"
    if caches.has_workspace() and os.path.exists(installed):
        module.DEFAULT_FA3_KERNEL_LOCKFILE = installed  # `os.path.join` keeps an absolute path
    return call()
