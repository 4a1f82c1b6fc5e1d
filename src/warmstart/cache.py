"""`warmstart.Cache`: the part of diskcache's interface that people use, on any store."""

import functools
import inspect
import os
import pickle
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

from msgspec.structs import replace

from warmstart.entries.functions import Version, version_of
from warmstart.entries.keys import encode_key
from warmstart.entries.policy import DEFAULT_SIZE_LIMIT, EntryPolicy
from warmstart.entries.tiered import Entries
from warmstart.entries.variables import values_of
from warmstart.probe.secrets import may_be_secret

V = TypeVar("V")
T = TypeVar("T")
P = ParamSpec("P")
_Path = str | os.PathLike[str]

_MISSING: Any = object()


class Cache(Generic[V]):
    """A key-value cache that threads, processes and hosts share through a store.

    Keys are built from None, numbers, strings, bytes, enums, dataclasses and containers of those.
    Values are bytes, or anything that pickles. docs/python.md states its consistency.

    Arguments that are left out come from the `warmstart run` around this process, or else from
    the `WARMSTART_*` variables.

    Args:
        name: Caches with one name in one store have the same entries.
        store: A path or a URL, as for `--store`.
        work_dir: The node-local parent of this host's copy.
        size_limit: In bytes, for this host's copy and again for the store. An entry may take a
            sixteenth of it, and at most 32 MB.
        read_only: Read the store, but keep writes on this host.
        local: Neither read nor write the store.
        sign: A private key file. Entries are signed with it, and it is trusted.
        trust: Public key files. If any key is trusted, other entries in the store are misses.
    """

    def __init__(
        self,
        name: str,
        store: _Path | None = None,
        *,
        work_dir: _Path | None = None,
        size_limit: int = DEFAULT_SIZE_LIMIT,
        read_only: bool = False,
        local: bool = False,
        sign: _Path | None = None,
        trust: _Path | Iterable[_Path] = (),
    ) -> None:
        policy = EntryPolicy.from_environment(os.environ).narrowed(
            store=os.fspath(store or ""),
            work_dir=os.fspath(work_dir or ""),
            read_only=read_only,
            local=local,
            sign=Path(sign) if sign else None,
            trust=[Path(trust)] if isinstance(trust, str | os.PathLike) else [*map(Path, trust)],
        )
        self._entries = Entries(name, policy, size_limit)
        self._name, self._policy, self._size_limit = name, policy, size_limit
        self._host_only: Entries | None = None

    @property
    def _private(self) -> Entries:
        """Those that stay on this host, since their keys may hold a password."""
        if self._host_only is None:
            policy = replace(self._policy, local=True)
            self._host_only = Entries(self._name, policy, self._size_limit)
        return self._host_only

    @overload
    def get(self, key: object) -> V | None: ...
    @overload
    def get(self, key: object, default: T, *, retry: bool = False) -> V | T: ...
    def get(self, key: object, default: Any = None, *, retry: bool = False) -> Any:
        """The value, or `default`. `retry` is accepted, as in diskcache, and has no effect."""
        return _get(self._entries, encode_key(key), default)

    def set(
        self, key: object, value: V, expire: float | None = None, *, retry: bool = False
    ) -> bool:
        """Keep it, for `expire` seconds if given. False if it is too large, or has no room."""
        return _set(self._entries, encode_key(key), value, expire)

    def __getitem__(self, key: object) -> V:
        if (value := self.get(key, _MISSING)) is _MISSING:
            raise KeyError(key)
        return cast(V, value)

    def __setitem__(self, key: object, value: V) -> None:
        self.set(key, value)

    def __contains__(self, key: object) -> bool:
        return self.get(key, _MISSING) is not _MISSING

    def __delitem__(self, key: object) -> None:
        if not self._entries.delete(encode_key(key)):
            raise KeyError(key)

    __iter__ = None  # only hashes of keys are kept; without this Python would try cache[0], [1]...

    def clear(self) -> int:
        """Remove every entry, here and in the store. Returns how many there were."""
        return self._entries.clear() + self._private.clear()

    def memoize(
        self, name: str | None = None, typed: bool = False, expire: float | None = None
    ) -> Callable[[Callable[P, T]], Callable[P, T]]:
        """Cache a function by its arguments, its code and the constants that it reads.

        With `typed`, `f(1)` and `f(1.0)` are kept apart.
        """
        if callable(name):
            raise TypeError("write @cache.memoize(), with the brackets")

        def decorate(function: Callable[P, T]) -> Callable[P, T]:
            if inspect.iscoroutinefunction(function):
                raise TypeError("memoize takes no coroutine function; use get and set")
            if name is None and "<lambda>" in getattr(function, "__qualname__", "<lambda>"):
                raise TypeError("a lambda or a partial has no name of its own, so give memoize one")
            base = name or f"{function.__module__}.{function.__qualname__}"

            @functools.wraps(function)
            def memoized(*args: P.args, **kwargs: P.kwargs) -> T:
                values = *args, *(kwargs[each] for each in sorted(kwargs))
                types = [type(value).__qualname__ for value in values if typed]
                version = version_of(function, values)
                edition = base, version.digest()
                arguments = values, sorted(kwargs), types
                result = self._recall(version, edition, arguments)
                if result is _MISSING:
                    environ = os.environ.copy()
                    result, is_sure = version.call(args, kwargs)
                    if is_sure:
                        self._remember(version, edition, arguments, environ, result, expire)
                return cast(T, result)

            return memoized

        return decorate

    def _recall(self, version: Version, edition: object, arguments: object) -> Any:
        """A result's key holds the variables that its function is known to read. An entry of its
        own lists those, for processes that have not yet made a call.
        """
        result = _get(*self._place(version, (edition, arguments), os.environ), _MISSING)
        if result is _MISSING:
            listed = _get(self._entries_of(version), encode_key(edition), frozenset())
            if not listed <= version.variables:
                version.variables |= listed
                result = _get(*self._place(version, (edition, arguments), os.environ), _MISSING)
        return result

    def _remember(
        self,
        version: Version,
        edition: object,
        arguments: object,
        environ: Mapping[str, str],
        result: object,
        expire: float | None,
    ) -> None:
        entries, key = self._entries_of(version), encode_key(edition)
        if version.variables and version.variables != _get(entries, key, None):
            _set(entries, key, version.variables, None)
        _set(*self._place(version, (edition, arguments), environ), result, expire)

    def _place(
        self, version: Version, call: object, environ: Mapping[str, str]
    ) -> tuple[Entries, bytes]:
        read = values_of(version.variables, environ)
        has_secret = any(may_be_secret(name, value) for name, value in read if value)
        entries = self._private if has_secret else self._entries_of(version)
        return entries, encode_key((call, read), keeps_order=True)

    def _entries_of(self, version: Version) -> Entries:
        return self._private if version.is_private else self._entries

    def close(self) -> None:
        """Wait for writes to reach the store, unless it fails. The cache can still be used."""
        self._entries.flush()

    def __enter__(self) -> "Cache[V]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _get(entries: Entries, key: bytes, default: Any) -> Any:
    entry = entries.get(key)
    if entry is None:
        return default
    if not entry.pickled:
        return entry.value
    try:
        return pickle.loads(entry.value)
    except Exception:  # written by a program with other classes
        return default


def _set(entries: Entries, key: bytes, value: object, expire: float | None) -> bool:
    pickled = type(value) is not bytes
    content = pickle.dumps(value, 5) if pickled else cast(bytes, value)
    return entries.set(key, content, pickled=pickled, expire=expire)
