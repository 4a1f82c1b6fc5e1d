"""A stand-in for a library's SQLite cache. The supervisor keeps the entries.

A grammar holds the strings of a client's schema, so each is encrypted with a hash of its key.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import importlib
import threading
from collections.abc import Callable
from typing import Any

from .. import messages, supervisor
from ..encryption import decrypt, encrypt, public_name

# As in `entries/tiered.py`. A larger value is not even sent.
_LARGEST_VALUE = 32_000_000
_MISSING = object()


class SharedCache:
    """The methods of `diskcache.Cache` that outlines and vLLM call."""

    def __init__(
        self,
        name: str,
        encode_key: Callable[[Any], bytes],
        dumps: Callable[[Any], bytes],
        loads: Callable[[bytes], Any],
    ) -> None:
        self._name = name
        self._encode_key = encode_key
        self._dumps = dumps
        self._loads = loads
        self._found = threading.local()

    def get(self, key: Any, default: Any = None, **_: Any) -> Any:
        digest = self._digest(key)
        if (content := supervisor.tell(messages.GetEntry(self._name, public_name(digest)))) is None:
            return default
        try:
            return self._loads(decrypt(digest, base64.b64decode(content)))
        except Exception:  # written beside other versions of other libraries
            return default

    def set(self, key: Any, value: Any, expire: float | None = None, **_: Any) -> bool:
        content = self._dumps(value)
        if len(content) > _LARGEST_VALUE:
            return False
        digest = self._digest(key)
        text = base64.b64encode(encrypt(digest, content)).decode()
        supervisor.tell(messages.SetEntry(self._name, public_name(digest), text, expire))
        return True

    def __contains__(self, key: Any) -> bool:
        """Callers follow this with `[]`, which must not fail if the entry has gone meanwhile."""
        value = self.get(key, _MISSING)
        self._found.entry = {} if value is _MISSING else {self._digest(key): value}
        return value is not _MISSING

    def __getitem__(self, key: Any) -> Any:
        found = vars(self._found).pop("entry", {}).get(self._digest(key), _MISSING)
        if found is _MISSING and (found := self.get(key, _MISSING)) is _MISSING:
            raise KeyError(key)
        return found

    def __setitem__(self, key: Any, value: Any) -> None:
        self.set(key, value)

    def __delitem__(self, key: Any) -> None:
        supervisor.tell(messages.DeleteEntry(self._name, public_name(self._digest(key))))

    def clear(self, **_: Any) -> None:
        supervisor.tell(messages.ClearEntries(self._name))

    def close(self) -> None:
        """The supervisor flushes when the run ends."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A function that outlines has decorated may be sent to a worker, and this with it."""
        return SharedCache, (self._name, self._encode_key, self._dumps, self._loads)

    def _digest(self, key: Any) -> str:
        return hashlib.sha256(self._encode_key(key)).hexdigest()


def check_replaced(call: Callable[[], object]) -> None:
    """Opens the library's own cache, on this host, so that the hook sees what it is replacing."""
    with contextlib.suppress(importlib.import_module("sqlite3").Error):
        call()


@functools.cache
def version_of(distribution: str) -> str:
    """For the name of a cache, whose entries suit that version alone."""
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "none"
