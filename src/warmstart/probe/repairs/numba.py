"""Numba's cache files, which assume one host and one writer."""

from __future__ import annotations

import contextlib
import hashlib
import threading
from typing import Any

from .. import supervisor
from ..compilers.numba import CACHING
from ..hooks import Call, Kind, hook


class _Thread(threading.local):
    saving = ""


_thread = _Thread()


@hook(
    Kind.REPAIR,
    CACHING,
    "_SourceFileBackedLocatorMixin.get_source_stamp(self) -> bytes | tuple",
    replaces=True,
)
def _stamp_by_content(call: Call, self: Any) -> Any:
    """Numba 0.65 goes by the source's modification time, which differs between hosts."""
    stamp = call()
    with contextlib.suppress(OSError), open(self._py_file, "rb") as file:
        stamp = hashlib.sha256(file.read()).digest()
    return stamp


@hook(Kind.REPAIR, CACHING, "IndexDataCacheFile.save(self, key, data) -> None")
def _save(call: Call, key: Any) -> Any:
    _thread.saving = hashlib.sha256(ascii(key).encode()).hexdigest()[:16]
    with supervisor.writing():
        return call()


@hook(Kind.REPAIR, CACHING, "IndexDataCacheFile._data_name(self, number) -> str", replaces=True)
def _name_by_signature(call: Call) -> str:
    """Numba 0.65 and 0.68 number these files, so two writers give one name to different code."""
    return f"{_thread.saving}.{call()}"
