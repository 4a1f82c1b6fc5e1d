"""`CppBuilder.build` (torch 2.13, 2.14) writes in place, and what exists counts as valid."""

from __future__ import annotations

import contextlib
import copy
import os
from typing import Any

from ...compilers.torch.inductor import BUILD
from ...hooks import Call, Kind, hook


@hook(Kind.REPAIR, *BUILD)
def _build_atomically(call: Call, self: Any) -> Any:
    if getattr(self, "_preprocessing", False):
        return call()
    target = self.get_target_file_path()
    draft = f"{target}.{os.urandom(4).hex()}.tmp"
    builder = copy.copy(self)
    before, after = self._output.split(target)
    builder._output = before + draft + after
    try:
        result = call(self=builder)
        os.replace(draft, target)
        return result
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
